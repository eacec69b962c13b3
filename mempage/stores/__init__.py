"""Where memory lives: checkpoints, core blocks, the recall log, archives and their search index."""

"""How memory is shown: in a terminal, in Jupyter and as a page."""

"""All that mempage knows of words, sentences, dates and tokens."""

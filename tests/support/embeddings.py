import zlib

from langchain_core.embeddings import Embeddings


class WordEmbeddings(Embeddings):
    """Hashed words: instant, repeatable and good enough to tell topics apart."""

    def __init__(self, model="words", size=64):
        self.model = model
        self.size = size
        self.embedded = []

    def embed_query(self, text):
        vector = [0.001] * self.size
        for word in text.lower().split():
            code = zlib.crc32(word.strip(".,?!:").encode())
            vector[code % self.size] += 1 if code & 0x10000 else -1
        return vector

    def embed_documents(self, texts):
        self.embedded += texts
        return [self.embed_query(text) for text in texts]


class BrokenEmbeddings(WordEmbeddings):
    def embed_query(self, text):
        raise OSError("no route to the model hub")

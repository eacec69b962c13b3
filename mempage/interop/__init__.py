"""mempage beside other software: LangChain middleware and retrievers, and agent files."""

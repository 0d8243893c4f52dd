"""Other libraries' transforms and finished pipelines. None of those libraries is imported here."""

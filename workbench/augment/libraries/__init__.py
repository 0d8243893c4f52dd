"""How to run, seed and follow other libraries' transforms. None of those libraries is imported here."""

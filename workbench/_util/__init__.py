"""Plumbing that every part uses: files, stored documents, the cache, limits, progress and threads."""

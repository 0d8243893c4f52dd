"""Looking into a dataset: the audit, embeddings, wrong labels and affinity."""

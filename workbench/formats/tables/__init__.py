"""Images with their labels in a table: from a file to cells, to what each column holds, to a listing."""

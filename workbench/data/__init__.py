"""The data model: Example, Dataset, Schema, ClassMap and Decisions."""

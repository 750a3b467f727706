"""Pure rules on scalars. Each file has one record, and only that file writes its fields."""

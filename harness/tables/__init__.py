"""People's files as typed columns, and what each column is."""

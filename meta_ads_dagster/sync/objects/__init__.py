"""Loading the object tables: `readers` asks Meta, `normalize` types the answer, and `by_account` or
`by_id` joins it to the stored rows. `step` takes each table through them."""

"""Loading the ad objects: `readers` asks Meta, `normalize` types the answer, and `merge` joins it
to the stored rows. `step` takes each table through them. `shared_step` loads the tables that
accounts have in common, such as the leads."""

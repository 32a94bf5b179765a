"""Loading the ad objects: `readers` asks Meta, `normalize` types the answer, and `merge` joins it
to the stored rows. `step` takes each table through them."""

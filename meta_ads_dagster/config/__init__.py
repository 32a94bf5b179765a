"""Variables, `.env`, `meta_ads.yaml` and Lakeflow pipeline files, as one validated model."""

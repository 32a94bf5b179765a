# One image for the webserver, the daemon and the workers. Build it from the repository's root.
FROM python:3.11-slim

WORKDIR /app
COPY pyproject.toml constraints.txt README.md LICENSE /src/
COPY meta_ads_dagster /src/meta_ads_dagster
# The package links to this page.
COPY docs/analysis.md /src/docs/
# Pango and the fonts are for reports in PDF.
RUN apt-get update \
    && apt-get install --yes --no-install-recommends \
        libpangoft2-1.0-0 libharfbuzz-subset0 fonts-noto-core fonts-noto-cjk \
    && rm -r /var/lib/apt/lists \
    && pip install --no-cache-dir --constraint /src/constraints.txt '/src[cluster,mirror,pdf]' \
    && useradd --create-home dagster

ENV DAGSTER_HOME=/home/dagster
COPY deploy/dagster.yaml /home/dagster/
# The pattern makes meta_ads.yaml optional.
COPY workspace.yaml meta_ads.yam[l] ./
USER dagster

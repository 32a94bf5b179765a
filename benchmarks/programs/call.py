"""Calls a method of `MetaAds`, and prints its result: `call.py METHOD ARGUMENTS_AS_JSON`."""

import json
import sys

from meta_ads_dagster import MetaAds

print(getattr(MetaAds(), sys.argv[1])(**json.loads(sys.argv[2])))

import json
from pathlib import Path

total = Path("/work/workspace/total.txt")
is_right = total.is_file() and total.read_bytes().strip() == b"515"
Path("/logs/verifier/reward.json").write_text(json.dumps({"reward": float(is_right)}))

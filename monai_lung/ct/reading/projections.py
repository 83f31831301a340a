"""Pictures that are stored as CT but show no slice of the body, known by the words that vendors mark them with."""

import re
from functools import lru_cache

SCOUT, SCREENSHOT = "CT scout", "screenshot or dose page"
_BY_IMAGE_TYPE = {
    SCOUT: "LOCALI[SZ]ER|SCOUT|SURVIEW|TOPO|TOPOGRAM|SCANO|SCANOGRAM|PILOT",
    SCREENSHOT: "SCREEN ?(SAVE|SHOT)|DOSE ?(INFO|REPORT)|PROT",
    "maximum intensity projection": "MIP|MAX ?IP|MAXIMUM",
    "minimum intensity projection": "MIN ?IP|MINIMUM",
    "average intensity projection": "AIP|(AVG|AVE|MEAN) ?IP|AVG|AVERAGE|MEAN",
    "projection or rendering": "PROJECTION|PJN|RAY ?SUM|DRR|VR|VRT|SSD|VOLREN|RENDER|RENDERING",
}
# Free text has other uses for most of those words, as in "average dose".
_BY_DESCRIPTION = {
    "maximum intensity projection": "MIP|MAXIP|MAXIMUM INTENSITY",
    "minimum intensity projection": "MINIP|MINIMUM INTENSITY",
    "average intensity projection": "AVGIP|AVEIP|AVERAGE INTENSITY",
}


@lru_cache  # every slice of a series asks the same
def projection_kind(image_type: str, description: str) -> str | None:
    """What the picture is, or None for a true slice. An original image's description may name what it was made for."""
    return _first_named(_BY_IMAGE_TYPE, image_type) or (
        None if "ORIGINAL" in image_type.upper() else _first_named(_BY_DESCRIPTION, description)
    )


def _first_named(patterns: dict[str, str], text: str) -> str | None:
    words = re.sub("[^A-Z]+", " ", text.upper())
    return next((kind for kind, pattern in patterns.items() if re.search(rf"\b({pattern})\b", words)), None)

"""The TensorFlow Object Detection API's .pbtxt label maps."""

from collections import Counter
from collections.abc import Sequence

from google.protobuf import text_format

from workbench._util.protos import message_class
from workbench.errors import WorkbenchError, listed

_LabelMap = message_class(
    """
    name: "label_map.proto" syntax: "proto2"
    enum_type { name: "Frequency"
      value { name: "UNSPECIFIED" number: 0 } value { name: "FREQUENT" number: 1 }
      value { name: "COMMON" number: 2 } value { name: "RARE" number: 3 } }
    message_type { name: "Keypoint"
      field { name: "id" number: 1 type: TYPE_INT32 }
      field { name: "label" number: 2 type: TYPE_STRING } }
    message_type { name: "Item"
      field { name: "name" number: 1 type: TYPE_STRING }
      field { name: "id" number: 2 type: TYPE_INT32 }
      field { name: "display_name" number: 3 type: TYPE_STRING }
      field { name: "keypoints" number: 4 label: LABEL_REPEATED type_name: "Keypoint" }
      field { name: "ancestor_ids" number: 5 label: LABEL_REPEATED type: TYPE_INT32 }
      field { name: "descendant_ids" number: 6 label: LABEL_REPEATED type: TYPE_INT32 }
      field { name: "frequency" number: 7 type_name: "Frequency" }
      field { name: "instance_count" number: 8 type: TYPE_INT32 } }
    message_type { name: "LabelMap" field { name: "item" number: 1 label: LABEL_REPEATED type_name: "Item" } }
    """,
    "LabelMap",
)


def parse(text: str, path: object) -> dict[int, str]:
    """Each id's display name, or else its name."""
    try:
        items = text_format.Parse(text, _LabelMap()).item
    except (text_format.ParseError, RecursionError) as error:
        raise WorkbenchError(f"{path} is not a valid label map: at {error!s:.300} Fix that line.") from error
    for number, item in enumerate(items, 1):
        if not item.HasField("id") or not (item.display_name or item.name):
            raise WorkbenchError(f"Item {number} of {path} lacks its id or its name. Give each item both.")
    if repeated := [label for label, count in Counter(item.id for item in items).items() if count > 1]:
        raise WorkbenchError(f"{path} gives the id {listed(repeated)} to more than one item. Give each its own.")
    return {item.id: item.display_name or item.name for item in items}


def text_of(names: Sequence[str]) -> str:
    """With ids from 1, since that API keeps 0 for the background."""
    items = [{"id": number, "name": name} for number, name in enumerate(names, 1)]
    return str(text_format.MessageToString(_LabelMap(item=items), as_utf8=True))

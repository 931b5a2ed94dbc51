"""Which stored answers belong to a study's records.

Whether an answer is stored is public, so it must not depend on the records. Answers belong to an *edition*, which only
public settings define, and a repeated question gets the stored answer even after the records were corrected.
"""

import json
import uuid

from tallyveil.errors import InputError
from tallyveil.privacy.database import Entries
from tallyveil.privacy.dataset import is_close
from tallyveil.progress import logger

NEW_EDITION = 'To have questions answered anew, at their full cost, set a new edition under [records], such as "2".'


def open_edition(entries: Entries, meaning: str, records: str, *, is_first: bool) -> str:
    """The id that the edition's answers are stored under. Only a curator may call this.

    `meaning` is a digest of the settings that define it, and `records` one of the records. `is_first` says that the
    study names no edition.
    """
    answered = [unit for (unit,) in entries.rows("charges", "privacy_unit", "analyst IS NOT NULL")]
    known = entries.rows("editions", "id, records, sketch", "meaning = ?", meaning)
    if known and answered:
        edition, their_records, sketch = known[-1]
        if their_records != records:
            if entries.dataset.sketch and not is_close(entries.dataset.sketch, json.loads(sketch)):
                raise InputError(f"This data set's stored answers are of quite other records. {NEW_EDITION}")
            logger.warning(
                "Confidential note: the records have changed since the first query, and a repeated question gets the "
                "answer that was stored. %s",
                NEW_EDITION,
            )
        return str(edition)
    edition = known[-1][0] if known else uuid.uuid4().hex
    if is_first and None in answered:  # ledger format 3 stored answers under the records' digest, and no unit
        if not entries.are_records_known:
            raise InputError(
                "The records have changed since an earlier tallyveil stored this data set's answers. To keep those "
                f"free to repeat, ask one of them again with the records as they were. {NEW_EDITION}"
            )
        edition = records
    if not known or known[-1][1] != records:
        entries.add("editions", meaning=meaning, id=edition, records=records, sketch=json.dumps(entries.dataset.sketch))
    return str(edition)

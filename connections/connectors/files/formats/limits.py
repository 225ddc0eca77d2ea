"""What a file may come to. Each is checked before the work that it guards against."""

MAX_FILE_BYTES = 20 * 2**30
# A workbook is held in memory.
MAX_WORKBOOK_BYTES = 100 * 2**20
MAX_UNPACKED_BYTES = 512 * 2**20
MAX_ROW_GROUP_BYTES = 2**30
MAX_SHEET_CELLS = 20_000_000
MAX_RECORD_BYTES = 16 * 2**20
MAX_COLUMNS = 2000
MAX_DEPTH = 100


def in_units(size: int) -> str:
    return f"{size // 2**30} GB" if size >= 2**30 else f"{size // 2**20} MB"

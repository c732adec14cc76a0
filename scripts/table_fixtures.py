"""Writes the same small tables as pandas, polars and pyarrow save them, for the tests of the table reader."""

import datetime
from pathlib import Path
from typing import Any

import openpyxl
import pandas as pd
import polars as pl

OUTPUT_DIRECTORY = Path(__file__).parent.parent / "crates/posology-lab/tests/tables"
PAIRS: dict[str, list[Any]] = {
    "id": [1, 2],
    "Negative": ['hey "you"', "it opens"],
    "Positive": ["Good day, sir.", "The café; it opens."],
    "weight": [0.5, None],
    "added": [datetime.datetime(2024, 2, 1, 9, 30), datetime.datetime(2024, 2, 2)],
}


def write_workbook(name: str, sheets: dict[str, list[list[Any]]]) -> None:
    workbook = openpyxl.Workbook()
    workbook.remove(workbook.active)
    for title, rows in sheets.items():
        sheet = workbook.create_sheet(title)
        for row in rows:
            sheet.append(row)
    workbook.save(OUTPUT_DIRECTORY / name)


def build_conversation(response: str) -> list[dict[str, str]]:
    return [{"role": "user", "content": "Hi"}, {"role": "assistant", "content": response}]


def main() -> None:
    OUTPUT_DIRECTORY.mkdir(exist_ok=True)
    pd.DataFrame(PAIRS).to_parquet(OUTPUT_DIRECTORY / "pairs-pandas.parquet")
    pd.DataFrame(PAIRS).to_parquet(OUTPUT_DIRECTORY / "pairs-gzip.parquet", compression="gzip", row_group_size=1)
    pd.DataFrame(PAIRS).to_parquet(OUTPUT_DIRECTORY / "brotli.parquet", compression="brotli")
    pl.DataFrame(PAIRS).write_parquet(OUTPUT_DIRECTORY / "pairs-polars.parquet")
    pd.DataFrame(PAIRS).to_excel(OUTPUT_DIRECTORY / "pairs-pandas.xlsx", engine="openpyxl")
    pl.DataFrame(PAIRS).write_excel(OUTPUT_DIRECTORY / "pairs-polars.xlsx")

    preferences = {"chosen": [build_conversation("Hello!")], "rejected": [build_conversation("Go away.")]}
    pd.DataFrame(preferences).to_parquet(OUTPUT_DIRECTORY / "preferences.parquet")
    items = {"question": ["Two plus two?"], "choices": [["5", "4"]], "answer": [1]}
    pl.DataFrame(items).write_parquet(OUTPUT_DIRECTORY / "items.parquet")

    rows = [list(row) for row in zip(PAIRS["Positive"], PAIRS["Negative"], strict=True)]
    header = ["positive", "negative"]
    write_workbook("pairs-titled.xlsx", {"Notes": [["Draft"]], "Data": [["My", "pairs"], [], header, *rows]})
    write_workbook("unknown-header.xlsx", {"Data": [["polite", "rude"], *rows]})
    write_workbook("two-sheets.xlsx", {"Train": [header, ["a", "b"]], "Test": [header, *rows]})
    write_workbook("formula-error.xlsx", {"Data": [header, ["a", "b"], ["c", "#N/A"]]})
    values: list[Any] = ["text", 42, 0.1 + 0.2, True, datetime.date(2024, 2, 1), "two\nlines"]
    write_workbook("values.xlsx", {"Data": [[value] for value in values]})


if __name__ == "__main__":
    main()

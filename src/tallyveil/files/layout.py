"""The file names and format versions of a release's folder."""

RELEASE_FORMAT, PROTECTION_FORMAT, ANSWERS_FORMAT = 2, 1, 1

PUBLIC, SIMULATION, PRIVATE = "public", "simulation", "private"
COUNTS, AREAS, MICRODATA = "counts.parquet", "areas.parquet", "microdata.parquet"
MEASUREMENTS, STUDY, TABLES = "measurements", "study.toml", "tables.parquet"
LAYOUT, PROTECTION = "tables.toml", "protection.json"
ANSWERS, MATRIX = "answers.csv", "matrix.json"
STATEMENT, PAGE, RESIDUALS = "statement.json", "statement.html", "residuals"
NOTES = "notes.txt"

SIMULATION_NOTICE = "Confidential: a simulation, whose noise is known. Do not publish."

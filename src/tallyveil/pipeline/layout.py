"""The names in a release's folder."""

RELEASE_FORMAT, PROTECTION_FORMAT, ANSWERS_FORMAT = 1, 1, 1

PUBLIC, SIMULATION, PRIVATE = "public", "simulation", "private"
COUNTS, AREAS, MICRODATA = "counts.parquet", "areas.parquet", "microdata.parquet"
MEASUREMENTS, STUDY, TABLES = "measurements", "study.toml", "tables.parquet"
LAYOUT, PROTECTION = "tables.toml", "protection.json"
ANSWERS, MATRIX = "answers.csv", "matrix.json"
STATEMENT, PAGE, UNCERTAINTY = "statement.json", "statement.html", "uncertainty.json"

SIMULATION_NOTICE = "Confidential: a simulation, whose noise is known. Do not publish."

"""Sources of tables: delimited text, workbooks, columnar files, directories, data frames and MEDS."""

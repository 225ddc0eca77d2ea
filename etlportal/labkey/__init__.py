"""Turns LabKey's ETL XML into jobs and a plan."""

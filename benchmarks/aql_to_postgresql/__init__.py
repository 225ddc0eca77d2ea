"""AQL pages into PostgreSQL: etlportal beside tuned dlt and bare COPY."""

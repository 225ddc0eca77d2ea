from tests.jobs.incremental.driving import MAPPING, Lab, outcome


def test_a_key_with_a_row_that_the_mapping_or_the_table_refuses_keeps_its_old_rows(portal, warehouse):
    lab = Lab(portal, warehouse)
    warehouse.sql("CREATE TABLE readings (id VARCHAR(10), n INTEGER CHECK (n < 100))")
    job = {"mapping": MAPPING[:2], "query": "SELECT id, n FROM results", "transforms": [{"kind": "sort", "by": "n"}]}
    lab.define(parameter_set={"error_limit": 2}, **job)
    for id in "abc":
        lab.put(id, 1)
    lab.run()
    for id, last in {"a": "x", "b": 100, "c": 4}.items():
        lab.put(id, [2, 3, last])
    step = lab.run()
    assert (outcome(step), step["rows_replaced"]) == (("completed_with_errors", {"loaded": 3, "rejected": 6}), 1)
    assert lab.table() == [("a", 1), ("b", 1), ("c", 2), ("c", 3), ("c", 4)]

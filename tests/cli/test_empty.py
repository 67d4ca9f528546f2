"""The `--empty` option."""

from planted import get_tables


def test_many_labels_without_events_are_an_error_unless_empty_is_passed(run_command, save_model):
    save_model("multiclass")
    events, labels, _ = get_tables()
    label_subset = labels.head(30)
    events[events["id"].isin(label_subset["id"])].to_csv("event_subset.csv", index=False)
    label_subset.to_csv("label_subset.csv", index=False)
    evaluate_line = "evaluate model event_subset.csv --labels labels.csv"
    fit_line = "fit event_subset.csv --labels labels.csv --target sick --out new"
    for command_line in (evaluate_line, fit_line):
        assert "66 of the 96 labelled ids have no events" in run_command(command_line, exit_status=1).stderr

    expected = run_command("evaluate model event_subset.csv --labels label_subset.csv").stdout
    assert run_command(f"{evaluate_line} --empty drop").stdout == expected
    assert run_command(f"{evaluate_line} --empty keep").stdout != expected

from made_up_runs import write_run

from mava_like.report import readers


def test_several_readers_keep_the_order_and_import_nothing_from_the_current_folder(
    tmp_path, monkeypatch
):
    run_dirs = [tmp_path / str(score) for score in range(3)]
    for score, run_dir in enumerate(run_dirs):
        write_run(run_dir, [score])
    (tmp_path / "random.py").write_text("open('imported', 'w')")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(readers, "_BYTES_PER_READER", 1)
    monkeypatch.setattr(readers, "read_recorded", None)  # Only the other processes can read now.
    scores = [each.last["evaluator"]["mean_return"] for each in readers.read_all(run_dirs)]
    assert scores == [0, 1, 2] and not (tmp_path / "imported").exists()

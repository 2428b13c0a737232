import multiprocessing
import pickle
import tracemalloc
from concurrent.futures import ProcessPoolExecutor

import h5py
import numpy as np
import pytest

from attncap.config.features import GridSettings
from attncap.errors import InputError
from attncap.features.store import FeatureStore, ImageFeatures, write_shard

SETTINGS = GridSettings()


def features(seed, slots=5, width=8):
    rng = np.random.default_rng(seed)
    count = 1 + seed % slots
    values, boxes = rng.normal(size=(count, width)), rng.uniform(0, 99, (count, 4))
    return ImageFeatures.padded(values, boxes, slots, (100 + seed, 50))


def shard(path, ids, settings=SETTINGS, **shape):
    write_shard(path, settings, ((i, features(i, **shape)) for i in ids))
    return path


@pytest.fixture
def store(tmp_path):
    parts = [[7, 3, 11], [], [0, 5]]
    return FeatureStore([shard(tmp_path / f"{n}.h5", ids) for n, ids in enumerate(parts)])


def assert_rows(batch, ids):
    values, counts = batch
    assert (values.dtype, counts.dtype) == (np.float16, np.int64)
    np.testing.assert_array_equal(values, [features(i).values for i in ids])
    assert counts.tolist() == [features(i).count for i in ids]


def test_rows_come_back_by_id_as_number_or_text(store):
    assert (store.settings, store.slots, store.width, store.grid) == (SETTINGS, 5, 8, None)
    assert_rows(store.read([5, "7", 11, 5]), [5, 7, 11, 5])
    one = store.get(11)
    np.testing.assert_array_equal(one.boxes, features(11).boxes)
    assert (one.count, one.size) == (2, (111, 50))
    assert not one.values[2:].any()


def test_a_shard_is_plain_hdf5_and_keeps_its_grid_and_letters(tmp_path):
    item = ImageFeatures(np.ones((6, 2), np.float16), np.ones((6, 4)), 6, (9, 9), (2, 3))
    write_shard(tmp_path / "a.h5", SETTINGS, [("żółw 犬.jpg", item)])
    assert FeatureStore([tmp_path / "a.h5"]).get("żółw 犬.jpg").grid == (2, 3)
    with h5py.File(tmp_path / "a.h5") as file:
        assert file["values"][:].tolist() == [item.values.tolist()]


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_two_workers_read_the_right_rows(store, method):
    store.read([7, 0])  # files are open before the workers start
    batches = [np.random.default_rng(n).choice([7, 3, 11, 0, 5], 4).tolist() for n in range(40)]
    with ProcessPoolExecutor(2, multiprocessing.get_context(method)) as pool:
        for ids, batch in zip(batches, pool.map(store.read, batches), strict=True):
            assert_rows(batch, ids)


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_forked_workers_share_open_files_without_sharing_a_position(store):
    store.read([7, 0])

    def read_often(ids):
        for _ in range(200):
            assert_rows(store.read(ids), ids)

    fork = multiprocessing.get_context("fork")
    workers = [fork.Process(target=read_often, args=(ids,)) for ids in ([7, 3, 0], [11, 5, 3])]
    for worker in workers:
        worker.start()
    for worker in workers:
        worker.join()
    assert [worker.exitcode for worker in workers] == [0, 0]


def test_a_copy_outlives_the_original(tmp_path):
    store = FeatureStore([shard(tmp_path / "a.h5", [1])])
    store.read([1])
    store = pickle.loads(pickle.dumps(store))
    assert_rows(store.read([1]), [1])


def test_writing_and_reading_hold_no_more_than_a_few_rows(tmp_path):
    items = ((i, features(i, 36, 512)) for i in range(400))  # 15 MB
    tracemalloc.start()
    write_shard(tmp_path / "a.h5", SETTINGS, items, 400)
    store = FeatureStore([tmp_path / "a.h5"])
    for image_id in range(400):
        store.read([image_id])
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 3e6


def test_a_missing_id_is_named(store):
    with pytest.raises(InputError, match="no features for image '4'"):
        store.read([3, 4])


@pytest.mark.parametrize("bad", [np.nan, np.inf, -np.inf, 1e6])
def test_values_that_are_not_finite_in_half_precision_leave_no_file(tmp_path, bad):
    item = ImageFeatures(np.full((5, 8), bad, np.float32), np.zeros((5, 4)), 5, (1, 1))
    with pytest.raises(InputError, match=r"'b\.jpg'.*not finite"):
        write_shard(tmp_path / "a.h5", SETTINGS, [("a.jpg", features(0)), ("b.jpg", item)])
    assert not list(tmp_path.iterdir())


def test_shards_that_do_not_belong_together_are_named(tmp_path):
    first = shard(tmp_path / "a.h5", [1])
    with pytest.raises(InputError, match=r"b\.h5.*different settings: image_size$"):
        FeatureStore([first, shard(tmp_path / "b.h5", [2], GridSettings(image_size=128))])
    with pytest.raises(InputError, match=r"b\.h5.*different shapes"):
        FeatureStore([first, shard(tmp_path / "b.h5", [2], width=9)])
    with pytest.raises(InputError, match="'1' is in both"):
        FeatureStore([first, shard(tmp_path / "b.h5", [1])])
    with pytest.raises(InputError, match="'1' is given twice"):
        shard(tmp_path / "b.h5", [1, 1])


def test_files_that_cannot_be_read_are_named(tmp_path):
    path = shard(tmp_path / "a.h5", [1, 2])
    with h5py.File(path, "r+") as file:
        values = file.pop("values")[:]
        file.create_dataset("values", data=values, compression="gzip")
    with pytest.raises(InputError, match="compressed"):
        FeatureStore([path])
    with h5py.File(path, "r+") as file:
        file.attrs["format_version"] = 99
    with pytest.raises(InputError, match="upgrade attncap"):
        FeatureStore([path])
    path.write_bytes(path.read_bytes()[:900])
    with pytest.raises(InputError, match=r"a\.h5: not a readable"):
        FeatureStore([path])

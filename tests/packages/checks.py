"""A function that uses real wheels. The event names the check, which raises if it fails."""

import io


def numpy() -> None:
    import numpy as np

    matrix = np.random.default_rng(1).normal(size=(200, 200))
    assert np.allclose(matrix @ np.linalg.inv(matrix), np.eye(200))
    assert np.allclose(np.fft.irfft(np.fft.rfft(matrix)), matrix)
    np.save("matrix.npy", matrix)
    assert (np.load("matrix.npy", mmap_mode="r") == matrix).all()


def pandas() -> None:
    import pandas as pd

    table = pd.read_csv(
        io.StringIO("day,ward,beds\n2024-03-30,a,1\n2024-03-31,a,2\n2024-04-01,b,4")
    )
    assert table.groupby("ward").beds.sum().to_dict() == {"a": 3, "b": 4}
    local = pd.to_datetime(table.day).dt.tz_localize("UTC").dt.tz_convert("Europe/Paris")
    assert list(local.dt.hour) == [1, 1, 2]
    table.to_csv("/tmp/table.csv.gz", index=False)
    assert pd.read_csv("/tmp/table.csv.gz").equals(table)


def scikit_learn() -> None:
    from sklearn import cluster, datasets, ensemble, linear_model, metrics, model_selection
    from threadpoolctl import threadpool_info

    flowers, species = datasets.load_iris(return_X_y=True)
    for model in (
        linear_model.LogisticRegression(max_iter=500),
        # One starts threads through joblib, and the other through OpenMP.
        ensemble.RandomForestClassifier(20, n_jobs=2, random_state=0),
        ensemble.HistGradientBoostingClassifier(max_iter=20),
    ):
        assert model_selection.cross_val_score(model, flowers, species, n_jobs=-1).mean() > 0.9
    groups = cluster.KMeans(3, n_init=3, random_state=0).fit_predict(flowers)
    assert metrics.adjusted_rand_score(species, groups) > 0.7
    assert {pool["user_api"] for pool in threadpool_info()} == {"blas", "openmp"}


def pillow() -> None:
    from PIL import Image, ImageDraw

    picture = Image.new("RGB", (640, 480), "navy")
    ImageDraw.Draw(picture).text((300, 200), "Hushfire", font_size=40)
    assert len(picture.getcolors()) > 2
    for form in ("JPEG", "PNG", "WEBP"):
        picture.save(saved := io.BytesIO(), form)
        small = Image.open(saved)
        small.thumbnail((64, 64))
        assert small.size == (64, 48) and abs(small.getpixel((0, 0))[2] - 128) < 4


def jinja2() -> None:
    from jinja2 import Template

    template = Template("{% for it in items %}<i>{{ it }}</i>{% endfor %}", autoescape=True)
    assert template.render(items=[1, "<"]) == "<i>1</i><i>&lt;</i>"


def igraph() -> None:
    from igraph import Graph

    assert abs(sum(Graph.Barabasi(2000, 5).pagerank()) - 1) < 1e-9
    assert Graph.Famous("Petersen").diameter() == 2


def cryptography() -> None:
    from cryptography.fernet import Fernet
    from cryptography.hazmat.primitives import hashes
    from cryptography.hazmat.primitives.asymmetric import padding, rsa
    from cryptography.hazmat.primitives.ciphers.aead import AESGCM

    # The first test case of the GCM specification.
    assert AESGCM(bytes(16)).encrypt(bytes(12), b"", None).hex().startswith("58e2fccefa7e3061")
    key, scheme = rsa.generate_private_key(65537, 2048), (padding.PKCS1v15(), hashes.SHA256())
    key.public_key().verify(key.sign(b"text", *scheme), b"text", *scheme)
    fernet = Fernet(Fernet.generate_key())
    assert fernet.decrypt(fernet.encrypt(b"text"), ttl=60) == b"text"


def handler(event: str) -> None:
    globals()[event]()

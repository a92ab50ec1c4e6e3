"""Images, svmlight and documents."""

import json

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image
from sklearn.feature_extraction.text import TfidfVectorizer

TEXTS = [
    "The cat sat on the mat; the cat purred.",
    "A dog and a CAT met at the café",
    "Dog, dog, dog! Cafe\u0301 in 2024",
    "",
    "mat 2024 unique",
]


@pytest.mark.parametrize("mode", ["RGB", "RGBA", "P", "L", "1", "I;16"])
def test_images(read, tmp_path, monkeypatch, mode):
    monkeypatch.setattr("hpcluster.store.inputs.formats.images.BATCH_BYTES", 64)
    pixels = np.random.default_rng(0).integers(0, 256, (5, 7, 3), np.uint8)
    deep = pixels[..., 0] * np.uint16(200)
    image = Image.fromarray(deep) if mode == "I;16" else Image.fromarray(pixels).convert(mode)
    image.save(tmp_path / "a.png")
    plain = {"RGBA": "RGB", "P": "RGB", "1": "L"}.get(mode, mode)
    found = read(tmp_path / "a.png")
    assert_array_equal(found.rows, np.asarray(image.convert(plain)).reshape(35, -1))
    assert found.about.image_shape == (5, 7)
    assert found.dtype == (np.float32 if mode == "I;16" else np.uint8)


def test_a_cut_image_is_named(refusal, tmp_path):
    Image.effect_noise((64, 64), 50).save(path := tmp_path / "a.png")
    path.write_bytes(path.read_bytes()[:1000])
    assert "a.png" in refusal(path) and "truncated" in refusal(path)


def test_svmlight(read, refusal, write):
    found = read(write("scale", "# notes\r\n+1 qid:3 1:0.5 4:2 # why\r\n-1\r\n\r\n1,2 2:7\r\n"))
    assert found.sparse and found.rows.tolist() == [[0.5, 0, 0, 2], [0, 0, 0, 0], [0, 7, 0, 0]]
    assert read(write("b.svm", "1 1:5\n1 0:3\n")).rows.tolist() == [[0, 5], [3, 0]]
    assert read(write("c.svm", "1 2:5\n"), like=found.about).rows.tolist() == [[0, 5, 0, 0]]
    assert "9 columns" in refusal(write("c.svm", "1 9:5\n"), like=found.about)
    assert "over the limit" in refusal(write("c.svm", "1 2000000000:5\n"))
    assert "line 3" in refusal(write("d.svm", "1 1:5\n1 2:3\n1 2:x\n1 1:1\n"))


def test_weighted_terms_follow_the_words_beside_them(read, refusal, write):
    path = write("films.data", "10,war:2.5,love:1\n11\n12,a:4,war:1\n13,a:2\n")
    assert read(path).columns == ["a", "love", "war"]
    write("films.words", "war\r\nunused\r\na\r\nlove\r\n")
    found = read(path)
    assert found.rows.tolist() == [[2.5, 0, 0, 1], [0] * 4, [1, 0, 4, 0], [0, 0, 2, 0]]
    assert found.about.documents and found.ids == [10, 11, 12, 13]
    assert read(write("new.data", "x,love:3,new:1\n"), like=found.about).rows.tolist() == [
        [0, 0, 0, 3]
    ]
    assert "peace" in refusal(write("films.data", "1,peace:1\n"))
    assert "line 3" in refusal(write("films.data", "1,war:1\n2,war:1\n3,war\n"))


def test_raw_text_is_scikit_learns_tf_idf(read, write, tmp_path, monkeypatch):
    monkeypatch.setattr("hpcluster.store.inputs.formats.documents.corpus._BATCH_ENTRIES", 8)
    reference = TfidfVectorizer(stop_words="english", sublinear_tf=True, min_df=2)
    expected = reference.fit_transform([text.replace("e\u0301", "é") for text in TEXTS]).toarray()
    lines = [json.dumps({"ID": number, "Text": text}) for number, text in enumerate(TEXTS)]
    encodings = ["utf-8", "cp1252", "utf-16", "utf-8", "utf-8-sig"]
    for number, (text, encoding) in enumerate(zip(TEXTS, encodings, strict=True)):
        write(f"news/{'ab'[number > 2]}/{8 + number}.txt", text.encode(encoding))
    from_lines, from_files = read(write("a.jsonl", "\n\n".join(lines))), read(tmp_path / "news")
    for found in (from_lines, from_files):
        assert_allclose(found.rows, expected, rtol=1e-14)
        assert found.columns == list(reference.get_feature_names_out()) and found.about.documents
    assert from_lines.ids == [0, 1, 2, 3, 4]
    assert from_files.ids == ["a/8.txt", "a/9.txt", "a/10.txt", "b/11.txt", "b/12.txt"]
    new = read(write("new.txt", "My dog ate the cat, the cat"), like=from_lines.about)
    assert_allclose(new.rows, reference.transform(["My dog ate the cat, the cat"]).toarray())
    assert "cat" not in read(tmp_path / "a.jsonl", exclude="Cat").columns


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ('{"text": "cat"}\n{"text": "ca', ["line 2", "not JSON"]),
        ('{"body": "cat"}', ["line 1", "body", "--text-field"]),
        ('{"text": "cat"}\n{"text": 3}', ["line 2", "is 3"]),
        ('[{"text": "cat"}]', ["one object a line"]),
        ('{"text": "the cat"}\n{"text": "the dog"}', ["share no word"]),
    ],
)
def test_faulty_json_lines(refusal, write, text, words):
    message = refusal(write("a.jsonl", text))
    assert all(word in message for word in words), message

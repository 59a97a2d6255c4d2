import io
import struct
import zlib

import numpy as np
import pytest
import soundfile
from PIL import ExifTags, Image

from onnxship.core.errors import BadInput
from onnxship.data import builtin, media
from onnxship.pipelines.base.reader import Sample
from onnxship.pipelines.readers.picture import pixels_of
from support.checkpoints import edit_json
from support.data_files import class_label, lines, parquet, save_to_disk, table
from support.steps import task_of

CLASSES = ["dog", "bird", "cat"]
PICTURE = builtin.picture(0).resize((40, 24))


def tone(rate, seconds=1.0, pitch=440):
    return np.sin(2 * np.pi * pitch * np.arange(int(rate * seconds)) / rate) / 2


def wav(samples, rate=16000):
    file = io.BytesIO()
    soundfile.write(file, samples, rate, format="WAV")
    return file.getvalue()


def png(picture):
    file = io.BytesIO()
    picture.save(file, "PNG")
    return file.getvalue()


@pytest.fixture(params=["audio", "image"])
def media_set(request, copy_of, saved, selected):
    """Six files in a folder for each class, and what the clean list of them gives."""
    column = request.param
    source = copy_of(f"{column}_classifier")
    edit_json(source / "config.json", id2label=dict(enumerate(CLASSES)))
    rows = []
    for index, label in enumerate(CLASSES * 2):
        content = wav(tone(16000, 0.1, 100 + index)) if column == "audio" else png(PICTURE.rotate(index * 9))
        name = f"set/{label}/take {index}.{'WAV' if column == 'audio' else 'png'}"
        rows.append({column: name, "label": label})
        saved(name, content)
    clean = selected(saved("clean.jsonl", lines(rows)), source=source)
    assert sorted(sample.label for sample in clean.held_out) == [0, 0, 1, 1, 2, 2]
    return column, rows, lambda data: selected(data, source=source), clean.evidence


def test_classes_as_subfolders(media_set, saved, tmp_path):
    column, _, select, clean = media_set
    for clutter in ("set/.DS_Store", "set/dog/._take 0.png", "set/__MACOSX/dog/a.wav", "set/notes/a.docx"):
        saved(clutter, "x")
    (tmp_path / "splits/train").mkdir(parents=True)
    (tmp_path / "splits/val").symlink_to(tmp_path / "set")

    assert select(tmp_path / "set").evidence == select(tmp_path / "splits").evidence == clean
    assert select(tmp_path / "set").notes == (f"Skipped files that are not {column} files: 1.",)


@pytest.mark.parametrize("splits", [("Training", "Testing"), ("seg_train", "seg_test")])
def test_splits_above_the_classes_are_not_taken_for_classes(splits, media_set, tmp_path):
    _, _, select, clean = media_set
    (tmp_path / "splits" / splits[0]).mkdir(parents=True)
    (tmp_path / "splits" / splits[0] / "dog").symlink_to(tmp_path / "set/dog")
    (tmp_path / "splits" / splits[1]).symlink_to(tmp_path / "set")
    assert select(tmp_path / "splits").evidence == clean


def test_other_folders_above_the_classes_are_named(media_set, tmp_path):
    (tmp_path / "sites").mkdir()
    for site in ("north", "south", "west"):
        (tmp_path / "sites" / site).symlink_to(tmp_path / "set")
    with pytest.raises(BadInput, match=r"north, south, west in .* several hold bird, cat, dog"):
        media_set[2](tmp_path / "sites")


def test_splits_beside_a_folder_without_classes_are_named(media_set, tmp_path):
    (tmp_path / "splits").mkdir()
    for name, content in {"seg_train": "set", "seg_test": "set", "seg_pred": "set/dog"}.items():
        (tmp_path / "splits" / name).symlink_to(tmp_path / content)
    with pytest.raises(BadInput, match="not clear which split"):
        media_set[2](tmp_path / "splits")


@pytest.mark.parametrize("names", [("not_valid", "valid"), ("freight_train", "passenger_train")])
def test_classes_with_a_splits_word_in_their_names_stay_classes(names, selected, saved, tmp_path):
    for angle, name in enumerate(names):
        saved(f"set/{name}/a.png", png(PICTURE.rotate(9 * angle)))
    assert len(selected(tmp_path / "set", "image_classifier").held_out) == 2


def test_a_preview_beside_a_data_sets_shards_is_not_the_data(selected, saved):
    saved(
        "set/data/test-00000-of-00001.parquet", parquet([{"image": png(PICTURE.rotate(a))} for a in (9, 18)])
    )
    assert len(selected(saved("set/preview.png", png(PICTURE)).parent, "image_classifier").held_out) == 2


def test_a_picture_beyond_the_limit_is_refused_by_its_header(refusal, saved):
    """The file is cut off, so decoding it would give another message."""
    saved("set/huge.png", png(Image.new("1", (13_000, 13_000)))[:1000])
    assert "70 million pixels" in refusal(saved("set/notes", "").parent, "image_classifier")


def test_files_listed_in_a_table_from_windows(media_set, saved, tmp_path):
    column, rows, select, clean = media_set
    listed = [row | {column: row[column].removeprefix("set/").replace("/", "\\")} for row in rows]
    saved("set/metadata.csv", table(listed, ["file_name", "Class"]))
    assert select(tmp_path / "set").evidence == clean


def test_files_inside_parquet_and_a_datasets_folder(media_set, saved, tmp_path):
    column, rows, select, clean = media_set
    names = sorted(CLASSES)
    stored = [
        {
            column: {"bytes": (tmp_path / row[column]).read_bytes(), "path": "gone"},
            "label": names.index(row["label"]),
        }
        for row in rows
    ]
    assert select(saved("a.parquet", parquet(stored, label=class_label(*names)))).evidence == clean
    assert select(save_to_disk(tmp_path / "saved", stored, label=class_label(*names))).evidence == clean


def test_pixels_and_samples_in_npz(selected, refusal, tmp_path):
    path, pixels, samples = tmp_path / "a.npz", np.asarray(PICTURE), tone(8000)

    for images in (pixels[None], pixels.transpose(2, 0, 1)[None], np.asfortranarray(pixels[None])):
        np.savez(path, images=images, labels=[2])
        (sample,) = selected(path, "image_classifier").held_out
        assert sample.label == 2 and np.array_equal(media.read_image(sample.input, ""), pixels)
    np.savez(path, image=pixels[None] / 255)
    assert "uint8 pixels" in refusal(path, "image_classifier")

    for audio in (samples, (samples * 2**15).astype(np.int16), np.stack([samples] * 2)):
        np.savez(path, audio=audio[None], sampling_rate=8000)
        (sample,) = selected(path, "audio_classifier").held_out
        read, _ = media.read_audio(sample.input, "", rate=8000, most_seconds=30)
        np.testing.assert_allclose(read, samples, atol=1e-4)
    np.savez(path, audio=samples[None])
    assert "rate in Hz" in refusal(path, "audio_classifier")


@pytest.mark.parametrize(
    ("suffix", "rate", "channels", "tolerance"),
    [("wav", 8000, 1, 1e-3), ("flac", 96000, 2, 1e-3), ("mp3", 44100, 2, 0.03), ("ogg", 22050, 1, 0.03)],
)
def test_a_clip_sounds_the_same_in_any_format(suffix, rate, channels, tolerance, tmp_path):
    soundfile.write(path := tmp_path / f"é 北.{suffix}", np.stack([tone(rate)] * channels, axis=1), rate)
    read, cut = media.read_audio(path, "", rate=16000, most_seconds=30)
    assert len(read) == 16000 and not cut
    np.testing.assert_allclose(read[1000:-1000], tone(16000)[1000:-1000], atol=tolerance)


@pytest.mark.parametrize(("seconds", "length", "cut"), [(0.001, 3200, False), (31, 30 * 16000, True)])
def test_a_very_short_clip_is_padded_and_a_very_long_one_cut(seconds, length, cut, tiny):
    task = task_of(tiny("transcriber"))
    encoded = task.reader.encode([Sample(wav(tone(8000, seconds), 8000), "")])
    assert (encoded.tensors["input_values"].shape, encoded.cut) == ((1, length), cut)


def test_pictures_are_read_as_a_viewer_shows_them(tmp_path):
    def read(name, picture, **options):
        picture.save(tmp_path / name, **options)
        return np.asarray(media.read_image(tmp_path / name, "")).astype(int)

    grey, exif = PICTURE.convert("L"), Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    assert np.array_equal(read("turned.png", PICTURE.rotate(90, expand=True), exif=exif), PICTURE)
    assert np.array_equal(read("opaque.png", PICTURE.convert("RGBA")), PICTURE)
    assert np.array_equal(read("grey.png", grey), grey.convert("RGB"))
    assert np.array_equal(
        read("deep.png", Image.fromarray(np.asarray(grey) * np.uint16(257))), grey.convert("RGB")
    )
    assert np.abs(read("print.jpg", PICTURE.convert("CMYK"), quality=100) - PICTURE).max() <= 4
    assert (read("clear.png", Image.new("RGBA", (4, 4), (0, 0, 0, 0))) == 255).all()


def colour_png(samples):
    """Of 16 bits, which Pillow cannot write."""

    def chunk(content):
        return struct.pack(">I", len(content) - 4) + content + struct.pack(">I", zlib.crc32(content))

    height, width, channels = samples.shape
    header = struct.pack(">IIBBBBB", width, height, 16, {3: 2, 4: 6}[channels], 0, 0, 0)
    rows = zlib.compress(b"".join(b"\0" + row.astype(">u2").tobytes() for row in samples))
    return b"\x89PNG\r\n\x1a\n" + b"".join(map(chunk, [b"IHDR" + header, b"IDAT" + rows, b"IEND"]))


def tiff(samples):
    Image.fromarray(samples.astype(np.int32)).save(file := io.BytesIO(), "TIFF")
    return file.getvalue()


RAMP = np.arange(256).reshape(16, 16)
DEEP = {
    "8 of 32 bits": (".tif", tiff),
    "8 of 16 bits": (".png", lambda grey: png(Image.fromarray(grey.astype(np.uint16)))),
    "12 of 16 bits": (".png", lambda grey: png(Image.fromarray(grey.astype(np.uint16) * 16))),
    "16 of 16 bits": (".png", lambda grey: png(Image.fromarray(grey.astype(np.uint16) * 257))),
    "12 of 32 bits, signed": (".tif", lambda grey: tiff(grey * 16 - 1024)),
    "12 of 16 bits, RGB": (".png", lambda grey: colour_png(np.dstack([grey * 16] * 3))),
    "10 of 16 bits, RGBA": (".png", lambda grey: colour_png(np.dstack([*[grey * 4] * 3, grey | 0xFFFF]))),
}


@pytest.mark.parametrize("form", DEEP)
def test_deep_pictures_are_scaled_by_the_bits_that_their_set_uses(form, selected, saved, tmp_path):
    """The dark picture alone would need fewer bits, and must stay dark."""
    (suffix, write), shown = DEEP[form], {"bright": RAMP, "dark": RAMP // 32}
    for name, grey in shown.items():
        saved(f"set/{name}{suffix}", write(grey))
    selection = selected(tmp_path / "set", "image_classifier")

    read = sorted((np.asarray(pixels_of(sample)) for sample in selection.held_out), key=np.sum, reverse=True)
    assert np.array_equal(read, [np.dstack([grey] * 3) for grey in shown.values()])
    used, _, stored = form.split()[:3]
    assert f"The {stored}-bit pictures use {used} bits" in selection.notes[0]


def test_a_hot_pixel_does_not_darken_a_set(selected, saved, tmp_path):
    samples, expected = RAMP.astype(np.uint16) * 16, RAMP.copy()
    samples[0, 0], expected[0, 0] = 65535, 255
    saved("set/a.png", png(Image.fromarray(samples)))
    (sample,) = selected(tmp_path / "set", "image_classifier").held_out
    assert np.array_equal(pixels_of(sample).convert("L"), expected)


def test_pictures_of_other_depths_in_one_set_and_in_a_chat(selected, saved):
    forms = [DEEP["8 of 32 bits"], DEEP["12 of 16 bits"]]
    files = [saved(f"set/a{suffix}", write(RAMP)).name for suffix, write in forms]
    files.append(saved("set/b.png", png(Image.fromarray(RAMP.astype(np.uint8)))).name)
    data = saved("set/rows.jsonl", lines([{"image": files}]))
    (sample,) = selected(data, "describer").held_out
    for picture in sample.input.pictures:
        assert np.array_equal(pixels_of(Sample(picture, "")).convert("L"), RAMP)


def test_a_set_of_blank_pictures_is_refused(selected, refusal, saved, tmp_path):
    saved("set/black.tif", tiff(RAMP * 0))
    saved("set/mask.png", png(Image.fromarray((RAMP % 2).astype(np.uint8))))
    saved("set/clear.png", png(Image.new("RGBA", (4, 4))))
    assert "blank picture, and so has every other row" in refusal(tmp_path / "set", "image_classifier")
    saved("set/real.png", png(PICTURE))
    assert len(selected(tmp_path / "set", "image_classifier").held_out) == 4


def test_the_same_file_under_two_names_is_one_sample(selected, saved, tmp_path):
    saved("set/a.png", png(PICTURE))
    saved("set/copy of a.png", png(PICTURE))
    selection = selected(tmp_path / "set", "image_classifier")
    assert len(selection.held_out) == 1
    assert selection.notes == ("Skipped duplicates of the rows that were used: 1.",)

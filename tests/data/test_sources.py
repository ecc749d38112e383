import gzip
import json

import numpy as np
import openpyxl
import pytest

from ethio_lightning.data.audio import read_audio, read_spans
from ethio_lightning.data.sources import entries
from ethio_lightning.data.sources.entry import to_records
from ethio_lightning.data.splits import assign_splits
from ethio_lightning.errors import EthioError
from ethio_lightning.files import write_jsonl
from tests.support import OUTSIDE_DATA, demo_clips, needs_outside_data, samples_of, wav, write_table
from tests.support.audio import encode

TEXTS = ['"Ha"i lo\'o, gees', 'na"u; =SUM(A1)"', "ሰላም፡ዓለም።"]
ROWS = [{"audio": f"clips/{number}.wav", "text": text} for number, text in enumerate(TEXTS)]


def read(path, language="wal", **columns):
    return to_records(entries(path, columns), language, None)


def text_file(name, text, encoding="utf-8"):
    def write(folder):
        (folder / name).write_text(text, encoding=encoding, newline="")
        return folder / name

    return write


def unquoted(header):
    return header + "".join(f"{row['audio']}\t{row['text']}\r\n" for row in ROWS)


def spreadsheet(folder):
    book = openpyxl.Workbook()
    book.active.append(["Notes"])
    sheet = book.create_sheet()
    for row in [["Clinic calls"], [], [None, "File Name", "Transcript"], *([None, *row.values()] for row in ROWS)]:
        sheet.append(row)
    book.save(folder / "m.xlsx")
    return folder / "m.xlsx"


def titled(folder):
    path = write_table(folder / "m.csv", ROWS, delimiter=";")
    path.write_text("My recordings;\n;\n" + path.read_text().replace("audio;text", " AUDIO ;Text") + ";\n\n")
    return path


def common_voice(folder):
    lines = [f"c\t{number}.wav\t{text}\n" for number, text in enumerate(TEXTS)]
    (folder / "train.tsv").write_text("client_id\tpath\tsentence\n" + "".join(lines))
    return folder


def nemo(folder):
    write_jsonl(
        folder / "m.json",
        [{"audio_filepath": str(folder / row["audio"]), "duration": 1, "text": row["text"]} for row in ROWS],
    )
    return folder / "m.json"


def audiofolder(folder):
    write_table(
        folder / "metadata.csv",
        [{"file_name": row["audio"].replace("/", "\\"), "transcription": row["text"]} for row in ROWS],
    )
    return folder


def kaldi(folder):
    (folder / "wav.scp").write_text("".join(f"{number} {row['audio']}\n" for number, row in enumerate(ROWS)))
    (folder / "text").write_text("".join(f"{number}\t{text}\n" for number, text in enumerate(TEXTS)))
    return folder


def lhotse(folder, cuts=False):
    recordings = [
        {"id": f"{n}", "duration": 1, "sources": [{"type": "file", "channels": [0], "source": row["audio"]}]}
        for n, row in enumerate(ROWS)
    ]
    spoken = [
        {"id": f"{n}", "recording_id": f"{n}", "start": 0, "duration": 1, "text": text} for n, text in enumerate(TEXTS)
    ]
    files = {"recordings": recordings, "supervisions": spoken}
    if cuts:
        files = {
            "cuts": [
                {"start": 0, "recording": whole, "supervisions": [part]}
                for whole, part in zip(recordings, spoken, strict=True)
            ]
        }
    for name, objects in files.items():
        (folder / f"{name}.jsonl.gz").write_bytes(gzip.compress("\n".join(map(json.dumps, objects)).encode()))
    return folder


def pairs(folder):
    for number, (text, encoding) in enumerate(zip(TEXTS, ["utf-8", "utf-8-sig", "utf-16"], strict=True)):
        (folder / f"clips/{number}.txt").write_text(text + "\r\n", encoding=encoding)
    (folder / "clips/._0.wav").touch()
    return folder


FORMATS = {
    "csv": lambda folder: write_table(folder / "m.csv", ROWS),
    "csv with a byte-order mark": lambda folder: write_table(folder / "m.csv", ROWS, "utf-8-sig"),
    "a spreadsheet's Unicode text": lambda folder: write_table(folder / "m.txt", ROWS, "utf-16", delimiter="\t"),
    "tsv without quoting": text_file("m.tsv", unquoted("Path\tSentence\r\n")),
    "lhotse cuts": lambda folder: lhotse(folder, cuts=True),
} | {write.__name__: write for write in (spreadsheet, titled, common_voice, nemo, audiofolder, kaldi, lhotse, pairs)}


@pytest.mark.parametrize("kind", FORMATS)
def test_every_format_gives_the_same_clips(tmp_path, kind):
    (tmp_path / "clips").mkdir()
    for row in ROWS:
        (tmp_path / row["audio"]).touch()
    found = [
        (record.row["id"], record.row["text"], record.audio, record.end, record.problem)
        for record in read(FORMATS[kind](tmp_path))
    ]
    assert found == [(str(number), row["text"], tmp_path / row["audio"], None, None) for number, row in enumerate(ROWS)]


def test_quotes_that_open_and_close_on_different_rows_swallow_nothing(tmp_path):
    path = text_file("m.tsv", 'audio\ttext\na.wav\t"one\nb.wav\ttwo"\n')(tmp_path)
    assert [record.row["text"] for record in read(path)] == ['"one', 'two"']


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("audio,words\na,b\n", "no header with the columns 'audio' and 'text'"),
        ("path,file,text\na,b,c\n", "--column audio=path"),
        ("audio,text\na,b,c\n", "row 2 has 3 cells"),
        ('audio,text\na,"b\nc,d\n', "row 2: a cell that opens with a quote"),
        ("id,audio,text\n1,a,b\n1,c,d\n", "row 3: the id '1' is also that of"),
        ("audio,text,language\na,b,elvish\n", "row 2: Unknown language 'elvish'"),
        ("audio,text,split\na,b,../up\n", "cannot name a split"),
        ("audio,text,start,end\na,b,5,2\n", "not after its start"),
        pytest.param("audio,text\na," + "b" * (2 << 20), "longer than the limit", id="long"),
    ],
)
def test_a_bad_table_names_its_cause(tmp_path, text, message):
    with pytest.raises(EthioError, match=message):
        read(text_file("m.csv", text)(tmp_path))


def test_a_column_can_be_chosen_and_others_are_kept(tmp_path):
    (record,) = read(text_file("m.csv", "audio,Amharic,Room,status\na,b,hall,new\n")(tmp_path), text="amharic")
    assert (record.row["text"], record.row["Room"], record.row["source_status"]) == ("b", "hall", "new")


def test_a_kaldi_pipeline_is_never_run(ethio, tmp_path):
    (tmp_path / "wav.scp").write_text(f"a touch {tmp_path}/ran |\n")
    (tmp_path / "text").write_text("a selam\n")
    ethio("pack", tmp_path, "--language", "orm", "--out", tmp_path / "out", fails="never run")
    assert not (tmp_path / "ran").exists()


@needs_outside_data
def test_real_manifests():
    folder = OUTSIDE_DATA / "manifests"
    voice, an4, alffa, libri = (
        read(folder / name) for name in ("common-voice.tsv", "nemo.json", "audiofolder-metadata.csv", "kaldi")
    )
    assert len(voice) == len((folder / "common-voice.tsv").read_text().splitlines()) - 1
    assert (voice[1].row["text"], voice[1].row["language"], voice[1].row["speaker"]) == (
        "Dabi, ɛnte saa",
        "twi",
        "speaker2",
    )
    assert (an4[0].row["id"], an4[0].end, alffa[1].row["speaker"]) == ("an406-fcaw-b", None, "SPK01")
    assert (libri[2].end, libri[2].row["gender"]) == (4.715, "female")


def test_splitting_is_by_speaker_and_ignores_the_order_of_rows():
    def rows(speakers):
        return [{"speaker": f"s{n % speakers}", "text": f"w{n}", "language": "orm", "split": None} for n in range(60)]

    forward, backward, alone = rows(10), rows(10)[::-1], rows(1)
    assert "by speaker (test 6, train 48, validation 6)" in assign_splits(forward)
    assign_splits(backward)
    assert forward == backward[::-1]
    assert len({(row["speaker"], row["split"]) for row in forward}) == 10
    assert "by sentence" in assign_splits(alone)
    assert {row["split"] for row in alone} == {"train", "validation", "test"}


@pytest.mark.parametrize(
    ("name", "codec", "rate", "layout"),
    [
        ("a.m4a", "aac", 44100, "stereo"),
        ("a.webm", "libopus", 48000, "stereo"),
        ("a.mp3", "libmp3lame", 22050, "mono"),
        ("a.wav", "pcm_s24le", 96000, "5.1"),
        ("a.wav", "pcm_mulaw", 8000, "mono"),
        ("a.mp4", "aac", 48000, "mono"),
    ],
)
def test_what_phones_and_recorders_make(tmp_path, name, codec, rate, layout):
    speech = samples_of(demo_clips("train", 1)[0])
    heard = read_audio(encode(tmp_path / name, speech, codec, rate, layout, video=name.endswith("mp4")))
    assert abs(len(heard) - len(speech)) < 1600
    envelopes = [np.convolve(np.abs(samples[:20000]), np.ones(2400), "valid") for samples in (heard, speech)]
    assert max(np.corrcoef(envelopes[0][delay:][:15000], envelopes[1][:15000])[0, 1] for delay in (0, 400, 800)) > 0.95


def test_amr():
    frames_of_20_ms = b"".join(b"\x3c" + np.random.default_rng(frame).bytes(31) for frame in range(50))
    assert len(read_audio(b"#!AMR\n" + frames_of_20_ms)) == 16000


@pytest.mark.parametrize("gains", [(1, 1), (1, -1), (0, 1), (1, 0)])
def test_no_channel_cancels_or_drops_another(gains):
    speech = samples_of(demo_clips("train", 1)[0])
    assert np.corrcoef(read_audio(wav(speech[:, None] * gains)), speech)[0, 1] > 0.999


def test_spans_are_cut_to_the_sample():
    audio = wav(np.random.default_rng(0).uniform(-0.5, 0.5, 25 * 16000))
    spans = dict(read_spans(audio, [(9.5, 21.0), (1.0, 2.0), (24.0, None)], limit=60))
    for index, (first, end) in enumerate([(152000, 336000), (16000, 32000), (384000, None)]):
        assert np.array_equal(spans[index], read_audio(audio)[first:end])


def test_a_playlist_cannot_pull_in_other_files(tmp_path):
    (tmp_path / "other.wav").write_bytes(wav(np.ones(1600) / 2))
    (tmp_path / "list.wav").write_text("ffconcat version 1.0\nfile other.wav\n")
    with pytest.raises(EthioError):
        read_audio(tmp_path / "list.wav")


@pytest.mark.parametrize(("rate", "layout"), [(22050, "mono"), (48000, "stereo")])
def test_joined_recordings_may_change_rate_or_channels(tmp_path, rate, layout):
    tone = np.sin(np.arange(3 * 16000, dtype=np.float32) / 8) / 2
    parts = [
        encode(tmp_path / "a.aac", tone, "aac", 48000, "mono"),
        encode(tmp_path / "b.aac", tone, "aac", rate, layout),
    ]
    joined = read_audio(b"".join(part.read_bytes() for part in parts))
    assert len(joined) == pytest.approx(sum(len(read_audio(part)) for part in parts), abs=10)

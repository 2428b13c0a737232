import pytest

from attncap.errors import InputError
from attncap.util.text import decode_file, read_text

ENGLISH = "a.jpg,A dog outside a café\nb.jpg,A piñata in Zürich\n"
RUSSIAN = "a.jpg,Собака бежит по зелёной траве\nb.jpg,Двое детей играют с мячом на берегу моря\n"


def written(tmp_path, data):
    (tmp_path / "file.txt").write_bytes(data)
    return tmp_path / "file.txt"


@pytest.mark.parametrize("mark", ["", "\ufeff"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le", "utf-16-be", "utf-32-le", "utf-32-be"])
def test_unicode_needs_no_guess(tmp_path, caplog, encoding, mark):
    text = ENGLISH + RUSSIAN + "c.jpg,一只狗 🐕\n"
    assert read_text(written(tmp_path, (mark + text).encode(encoding))) == text
    assert not caplog.records


@pytest.mark.parametrize(
    ("encoding", "text"),
    [
        ("cp1252", "a.jpg,A dog runs on the grass\n" * 20 + ENGLISH),
        ("cp1252", "a.jpg,A café\n"),
        ("cp1252", "a.jpg,Un garçon à côté d’une fenêtre, l’été\n"),
        ("cp1252", "a.jpg,Größe Männer überqueren die Straße\n"),
        ("mac_roman", "a.jpg,A man’s hat\n"),
        ("cp1250", "a.jpg,Mały chłopiec biegnący przez łąkę, śnieg i żółw\n"),
        ("cp1250", "a.jpg,Černý pes běží přes louku, děti a kůň\n"),
        ("cp1254", "a.jpg,Küçük çocuk dağda koşuyor, kırmızı top\n"),
        ("cp1251", RUSSIAN),
        ("koi8_r", RUSSIAN),
        ("cp1253", "a.jpg,Ένας σκύλος τρέχει στο γρασίδι και δύο παιδιά παίζουν με την μπάλα\n"),
        ("cp932", "a.jpg,犬が草の上を走っています\nb.jpg,二人の子供が海でボールで遊んでいる\n"),
        ("gb18030", "a.jpg,一只狗在草地上跑\nb.jpg,两个孩子在海边玩球，他们的家人在一起看\n"),
        ("cp949", "a.jpg,개가 잔디 위를 달리고 있다\nb.jpg,두 아이가 바다에서 공을 가지고 논다\n"),
    ],
)
def test_a_legacy_encoding_is_found_and_the_guess_is_shown(tmp_path, caplog, encoding, text):
    assert read_text(written(tmp_path, text.encode(encoding))) == text
    assert "--encoding" in caplog.text


@pytest.mark.parametrize("encoding", ["cp1252", "mac_roman", "cp850"])
def test_a_guess_from_a_few_letters_is_shown_as_it_was_read(tmp_path, caplog, encoding):
    path = written(tmp_path, ENGLISH.encode(encoding))
    assert read_text(path).split()[4] in caplog.text
    assert read_text(path, encoding) == ENGLISH


@pytest.mark.parametrize("text", ["BMW.jpg,A car", "a.jpg,~{<:Ky~} +AGE-"])
def test_plain_text_that_resembles_another_format(tmp_path, caplog, text):
    assert decode_file(written(tmp_path, text.encode())) == (text, "utf-8")
    assert not caplog.records


@pytest.mark.parametrize("text", ["a.jpg,A dog runs on the grass\n", ENGLISH, RUSSIAN])
def test_a_stray_nul_is_dropped_but_utf16_is_not_read_as_latin1(tmp_path, text):
    assert read_text(written(tmp_path, text.replace(" ", "\0 ", 1).encode())) == text
    with pytest.raises(InputError, match="--encoding"):
        read_text(written(tmp_path, text.encode("utf-16-le")), "latin-1")


def test_a_named_encoding_is_obeyed(tmp_path):
    path = written(tmp_path, "è".encode("cp1252"))
    assert decode_file(path, "cp1250") == ("č", "cp1250")
    with pytest.raises(InputError, match="line 1: not valid utf-8"):
        read_text(path, "utf-8")


def test_mixed_encodings_are_never_read_in_silence(tmp_path, caplog):
    path = written(tmp_path, ENGLISH.encode() + "c.jpg,A café\n".encode("cp1252"))
    with pytest.raises(InputError, match="line 3: not valid utf-8"):
        read_text(path, "utf-8")
    try:  # which of the two depends on chardet's release
        read_text(path)
        message = caplog.text
    except InputError as error:
        message = str(error)
    assert str(path) in message and "--encoding" in message


def test_line_endings_are_unified_and_nothing_else_ends_a_line(tmp_path):
    path = written(tmp_path, "a\r\nb\rc\r\r\nd\u2028e\n\ufefff".encode())
    assert read_text(path) == "a\nb\nc\nd\u2028e\nf"


@pytest.mark.parametrize("data", [b"PK\x03\x04", b"\x1f\x8b", b"ab\0\0\1\2"])
def test_a_file_that_is_not_text_is_refused(tmp_path, data):
    with pytest.raises(InputError, match=r"file\.txt: not a text file; unpack it"):
        read_text(written(tmp_path, data))


def test_text_full_of_control_characters_needs_its_encoding_named(tmp_path):
    text = "a.jpg,\x1b[31mred"
    with pytest.raises(InputError, match="--encoding"):
        read_text(written(tmp_path, text.encode()))
    assert read_text(written(tmp_path, text.encode()), "utf-8") == text

import pytest

from repairrl._support.files import read_text
from repairrl.errors import InputError


@pytest.mark.parametrize("newline", [b"\n", b"\r\n", b"\r"])
@pytest.mark.parametrize("mark", [b"", b"\xef\xbb\xbf"])
@pytest.mark.parametrize("last", [b"\x92", b"// mustn\x92t"])
def test_another_encoding_is_refused_with_its_line(tmp_path, newline, mark, last):
    path = tmp_path / "door.spectra"
    path.write_bytes(mark + newline.join(["// café".encode(), b"", last, b"more"]))
    with pytest.raises(InputError, match=r"door\.spectra:3: the byte 0x92 is not UTF-8"):
        read_text(path)

"""AudioFolder: how files are decoded, and what only training changes."""

import pickle

import numpy as np
import pytest
import soundfile
from numpy.testing import assert_allclose, assert_array_equal
from scipy.signal import resample_poly

import timlpy as tl
from timlpy.datasets import AudioFolder, _audio_folder

RATE = 8000


def write(path, values, rate=RATE, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    soundfile.write(path, values, rate, **options)


def tone(hertz, seconds, rate=RATE):
    return 0.5 * np.sin(2 * np.pi * hertz * np.arange(round(seconds * rate)) / rate)


def clips(folder):
    return np.concatenate([x for x, _ in folder])


def seen_in_fit(folder, seed=0, **options):
    """The clips that two epochs train on."""
    seen, read = [], folder._read
    folder._read = lambda file, rng: seen.append(read(file, rng)) or seen[-1]
    net = tl.Network([tl.Input(folder._samples, scale=1e-5), tl.Linear(2), tl.Softmax()], seed=seed)
    net.fit(folder, epochs=2, progress=False, **options)
    del folder._read
    return np.array(seen, float)


@pytest.fixture
def tones(tmp_path):
    for name, hertz in ("low", 300), ("high", 1200):
        for number in range(6):
            write(tmp_path / "tones" / name / f"{number}.wav", tone(hertz + 10 * number, 0.1))
    return tmp_path / "tones"


@pytest.mark.parametrize(
    ("name", "subtype", "rate", "steps"),
    [
        ("a.wav", "PCM_U8", RATE, 256),
        ("a.wav", "PCM_16", RATE, 1.5),
        ("a.WAV", "PCM_24", 44100, 40),
        ("a.wav", "FLOAT", 11025, 40),
        ("a.flac", "PCM_16", 48000, 40),
        ("a.aiff", "PCM_32", 4000, 40),
    ],
)
def test_every_format_and_rate_reads_alike(name, subtype, rate, steps, tmp_path):
    wanted = tone(440, 1, rate)
    too_high = tone(5500, 1, rate) / 2 if rate > 20000 else 0
    stereo = np.stack([1.5 * wanted, 0.5 * wanted + too_high], axis=1)
    write(tmp_path / "a" / name, stereo, rate, subtype=subtype)
    (clip,) = clips(AudioFolder(tmp_path, rate=RATE, seconds=0.5))
    assert clip.dtype == np.int16
    assert_allclose(clip, 32768 * tone(440, 1)[2000:6000], atol=steps)


@pytest.mark.parametrize("rate", [RATE, 44100, 3000])
def test_a_long_file_is_cut_as_if_it_were_resampled_whole(rate, tmp_path):
    counts = np.random.default_rng(0).integers(-9000, 9000, 3 * rate + 1, np.int16)
    write(tmp_path / "a" / "a.wav", counts, rate)
    whole = resample_poly(counts.astype(float), RATE, rate)
    for shift in 0, 0.05:
        (clip,) = clips(AudioFolder(tmp_path, rate=RATE, seconds=0.1, shift=shift))
        assert_allclose(clip, whole[(len(whole) - 800) // 2 :][:800], atol=0.501)


def test_a_short_file_is_padded_and_a_loud_one_clipped(tmp_path):
    write(tmp_path / "a" / "a.wav", [2.0, -2.0, 0.25], subtype="FLOAT")
    assert clips(AudioFolder(tmp_path, rate=RATE, seconds=7 / RATE)).tolist() == [
        [0, 0, 32767, -32768, 8192, 0, 0]
    ]


@pytest.mark.parametrize("shuffle", [True, False])
def test_only_fit_moves_and_scales_clips_and_by_the_seed(shuffle, tmp_path):
    click = np.zeros(101, np.int16)
    click[50] = 1000
    for number in range(40):
        write(tmp_path / "ab"[number % 2] / f"{number}.wav", click)
    folder = AudioFolder(tmp_path, rate=RATE, seconds=101 / RATE, shift=20 / RATE, gain=6)
    seen = seen_in_fit(folder, shuffle=shuffle)
    places, decibels = seen.argmax(axis=1) - 50, 20 * np.log10(seen.max(axis=1) / 1000)
    assert -20 <= places.min() < -15 and 15 < places.max() <= 20
    assert -6.01 < decibels.min() < -5 and 5 < decibels.max() < 6.01
    assert not np.array_equal(seen[:40], seen[40:])
    assert_array_equal(seen, seen_in_fit(folder, shuffle=shuffle))
    assert not np.array_equal(seen, seen_in_fit(folder, seed=1, shuffle=shuffle))
    assert (clips(folder) == click).all()


@pytest.mark.parametrize("noise_samples", [100, 4000])
def test_noise_is_quiet_and_its_folder_is_no_class(noise_samples, tmp_path):
    write(tmp_path / "_noise" / "a.wav", np.random.default_rng(0).choice([-0.5, 0.5], noise_samples))
    for number in range(10):
        write(tmp_path / "silent" / f"{number}.wav", np.zeros(400))
        write(tmp_path / "soft" / f"{number}.wav", np.full(400, 1000, np.int16))
    folder = AudioFolder(tmp_path, rate=RATE, seconds=0.05, noise=tmp_path / "_noise")
    assert folder.classes == ["silent", "soft"]
    plain = np.tile(clips(folder), (2, 1))
    added, is_soft = abs(seen_in_fit(folder, shuffle=False) - plain).max(axis=1), plain.any(axis=1)
    assert 200 < added[is_soft].max() <= 300 and 1200 < added[~is_soft].max() <= 1639


@pytest.mark.parametrize(("room", "decoded"), [(1 << 20, 12), (5 * 1600, 12 + 7)])
def test_files_are_decoded_once_as_far_as_there_is_room(room, decoded, tones, monkeypatch):
    files, read = [], _audio_folder.read_sound
    monkeypatch.setattr(_audio_folder, "_KEPT_BYTES", room)
    monkeypatch.setattr(_audio_folder, "read_sound", lambda *given: files.append(given) or read(*given))
    folder = AudioFolder(tones, rate=RATE, seconds=0.1)
    first = clips(folder)
    assert_array_equal(clips(folder), first)
    assert len(files) == decoded
    pickled = pickle.dumps(folder)
    assert len(pickled) < 4000
    assert_array_equal(clips(pickle.loads(pickled)), first)


@pytest.mark.parametrize("kept", [0, 1, 3])
def test_noise_is_kept_beside_the_clips_or_decoded_by_the_piece(kept, tones, monkeypatch):
    noise = tones.parent / "noise"
    for name, samples, rate in ("a", 30_000, 11025), ("b", 9000, RATE), ("c", 300, RATE):
        write(noise / f"{name}.wav", np.random.default_rng(samples).uniform(-0.5, 0.5, samples), rate)
    expected = seen_in_fit(AudioFolder(tones, rate=RATE, seconds=0.1, noise=noise))
    lengths, read = [], _audio_folder.read_sound

    def noting(*given):
        lengths.append(len(sound := read(*given)))
        return sound

    monkeypatch.setattr(_audio_folder, "read_sound", noting)
    monkeypatch.setattr(_audio_folder, "_KEPT_BYTES", 0)
    monkeypatch.setattr(_audio_folder, "_KEPT_NOISE_BYTES", kept * 2 * 60 * RATE)
    assert_array_equal(seen_in_fit(AudioFolder(tones, rate=RATE, seconds=0.1, noise=noise)), expected)
    assert sum(length > 800 for length in lengths) == min(kept, 2)


@pytest.mark.parametrize("share", [1, 0.3])
def test_mp3_noise_is_never_decoded_by_the_piece(share, tones, monkeypatch, capfd):
    """Its decoder complains after a seek, and a file that is cut short claims more than it has."""
    path = tones.parent / "noise" / "a.mp3"
    write(path, np.random.default_rng(0).uniform(-0.5, 0.5, 3 * RATE))
    path.write_bytes(path.read_bytes()[: int(share * path.stat().st_size)])
    expected = seen_in_fit(AudioFolder(tones, rate=RATE, seconds=0.1, noise=path.parent))
    complaints = capfd.readouterr().err
    monkeypatch.setattr(_audio_folder, "_KEPT_NOISE_BYTES", 0)
    assert_array_equal(seen_in_fit(AudioFolder(tones, rate=RATE, seconds=0.1, noise=path.parent)), expected)
    assert capfd.readouterr().err == complaints


def test_a_network_trains_quantises_and_checks_the_rate(tones):
    train, held_out = AudioFolder(tones, rate=16000, seconds=0.05, batch_size=4).split(0.7)
    layers = [tl.Input(800), tl.MicroFrontend(), tl.Reshape(-1), tl.Linear(2), tl.Softmax()]
    net = tl.Network(layers, seed=0, optimizer=tl.Adam(0.01))
    net.fit(train, epochs=10, validation=held_out, progress=False)
    assert net.classes == ["high", "low"]
    assert net.quantize(train).evaluate(held_out).accuracy == 1
    with pytest.raises(ValueError, match="takes sound at 16000 Hz; give the AudioFolder rate=16000"):
        net.evaluate(AudioFolder(tones, rate=8000, seconds=0.1))


@pytest.mark.parametrize(
    ("spoil", "words"),
    [
        (lambda path: path.write_bytes(b"RIFF and no more"), "is damaged"),
        (lambda path: path.write_bytes(b""), "is damaged"),
        (lambda path: path.write_bytes(path.read_bytes()[:544]), "is cut short, with 500 of its 1600 bytes"),
        (lambda path: write(path, np.zeros(0)), "holds no samples"),
        (lambda path: write(path, [0, np.nan], subtype="FLOAT"), "holds samples that are not finite"),
        (lambda path: write(path, [0, -900.0], subtype="FLOAT"), "holds samples as large as 900, where"),
        (lambda path: write(path, [0.0], 2**31 - 1), "its rate of 2,147,483,647 Hz"),
    ],
)
def test_a_broken_file_is_named(spoil, words, tones):
    spoil(tones / "low" / "3.wav")
    with pytest.raises(tl.FormatError, match=f"low/3.wav: {words}"):
        clips(AudioFolder(tones, rate=RATE, seconds=0.1))


@pytest.mark.parametrize("suffix", ["aiff", "au", "flac"])
def test_a_file_of_another_format_that_is_cut_short_is_named(suffix, tones):
    write(path := tones / "low" / f"cut.{suffix}", tone(300, 2))
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 3])
    with pytest.raises(tl.FormatError, match=f"cut.{suffix}: is (cut short|damaged)"):
        clips(AudioFolder(tones, rate=RATE, seconds=0.1))


def test_a_file_that_cannot_seek_is_cut_around_its_centre(tmp_path):
    write(path := tmp_path / "a" / "phone.wav", tone(310, 0.8), subtype="GSM610")
    whole = soundfile.read(path, 10**5, dtype="int16")[0]
    (clip,) = clips(AudioFolder(tmp_path, rate=RATE, seconds=0.1))
    assert_array_equal(clip, whole[len(whole) // 2 - 400 :][:800])


def test_a_recording_of_unknown_length_is_read(tones):
    folder, path = AudioFolder(tones, rate=RATE, seconds=0.1), tones / "low" / "3.wav"
    expected, data = clips(folder), path.read_bytes()
    path.write_bytes(data[:40] + b"\x00\xf0\xff\x7f" + data[44:])
    assert_array_equal(clips(AudioFolder(tones, rate=RATE, seconds=0.1)), expected)


@pytest.mark.parametrize("wrong", [{"rate": 0}, {"seconds": 0}, {"shift": -1}, {"shift": 2}, {"gain": -1}])
def test_a_wrong_setting_is_named(wrong, tones):
    with pytest.raises(ValueError, match=f"AudioFolder: {next(iter(wrong))} must be"):
        AudioFolder(tones, **{"rate": RATE, "seconds": 1} | wrong)


def test_folders_without_sounds_are_named(tones):
    with pytest.raises(tl.FormatError, match="low: found no folder with sounds"):
        AudioFolder(tones / "low", rate=RATE, seconds=1)
    (tones / "empty").mkdir()
    with pytest.raises(tl.FormatError, match="empty: found no sounds to take the noise from"):
        AudioFolder(tones, rate=RATE, seconds=1, noise=tones / "empty")

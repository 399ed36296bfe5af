"""Standard data sets, data files and folders of images or sounds, as arrays that a network takes."""

from ._audio_folder import AudioFolder
from ._folder import ImageFolder
from ._read import Contents, read
from ._standard import cifar10, digits, fashion_mnist, mnist
from ._windows import windows

__all__ = ["AudioFolder", "ImageFolder", "cifar10", "digits", "fashion_mnist", "mnist", "read", "windows"]

for _each in AudioFolder, Contents, ImageFolder, cifar10, digits, fashion_mnist, mnist, read, windows:
    _each.__module__ = __name__  # for pickles

"""Standard data sets, data files and folders of images, as arrays that a network takes."""

from ._folder import ImageFolder
from ._read import read
from ._standard import cifar10, digits, fashion_mnist, mnist
from ._windows import windows

__all__ = ["ImageFolder", "cifar10", "digits", "fashion_mnist", "mnist", "read", "windows"]

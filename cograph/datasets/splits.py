"""The five splits that Raindrop (Zhang et al., 2022) published for each of its data sets."""

import hashlib
import io
from pathlib import Path

import numpy as np

from cograph.datasets.download import download_file
from cograph.errors import InputError

URL = "https://raw.githubusercontent.com/mims-harvard/Raindrop/892eb5734e84aa8d18476c6a8975b55b2f30e1d1/"
SHA256 = {
    "phy12_split1.npy": "61cf02844ff685aa5469a31f606482279d434079b6b29c7691b66e34ad98cc89",
    "phy12_split2.npy": "0415c7010a24573a29540e59f89543089ec67d81b598239c922fff90d73e2cbe",
    "phy12_split3.npy": "8f13eeb58365f8637c8af56d8b2f4b25c65bd535b52f2504dbf33a828b1289fa",
    "phy12_split4.npy": "ea90042db1036593713311556ede7971cbc349b847463aaefa9277321b0d35da",
    "phy12_split5.npy": "b00ac2fcfcf508c0cc15ee69142ce9ec9a3918b0c91f517260a32d008e7be3f6",
    "phy19_split1_new.npy": "73e7470c1ed399e665e1ffb75512bccb4429a6379dc687ffe353ee84893287e4",
    "phy19_split2_new.npy": "3c17659f588466394dcfe3d15fbc5e5da0e7ad468f348cd11d7e8f243547f500",
    "phy19_split3_new.npy": "e93c95b72ac41134481a3e694bbcaf2ef178ad1026ea53d13a6ed8e8882a2122",
    "phy19_split4_new.npy": "e7cb8f5916f53733ea0857dc806f2e29eb565782cb8940b93a7b0468420ccc96",
    "phy19_split5_new.npy": "92d2efcfc567014f03c53e77dd241f4e86433be8b07a52824c80c568aff22ab8",
    "PAM_split_1.npy": "024289c60c194e1ff1e7075a36f607d9d5e7474e152d2fa5038c950ec226778e",
    "PAM_split_2.npy": "b61e863de0f36ff9e85e1fd761a48bcbcb1b345739778e1c9f3ace84139dc01b",
    "PAM_split_3.npy": "7f6ee159905e66865bcf370c89abea91351d27dd112012d3d819f6a06c8ca959",
    "PAM_split_4.npy": "b3e9b69dd7d65b0f4ec26846f79d9becdf9a83f99c4fb3f976be3fc2d96ff921",
    "PAM_split_5.npy": "2e4d1c88df8619cccf1feaa2b3ab30a5e58f76254e8e1a854634a2a38eb8282f",
}


def read_split(root: Path, remote_directory: str, name: str) -> list[np.ndarray]:
    """Return the training, validation and test indices in the file `name`, downloading it if necessary."""
    path = download_file(f"{URL}{remote_directory}/splits/{name}", root / "splits" / name, SHA256[name])
    content = path.read_bytes()
    # The file is a pickle, which can execute code, so only the bytes that were verified are loaded.
    if hashlib.sha256(content).hexdigest() != SHA256[name]:
        raise InputError(f"{path} is not the published split: its SHA-256 differs. Remove it to download it.")
    return [np.asarray(subset, np.int64) for subset in np.load(io.BytesIO(content), allow_pickle=True)]

"""Models, scans and command lines for programs that people run. Only deepbet and wav2vec 2.0 have
trained weights; the others get random ones, which take as long."""

import json
import os
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import nn

CLASSES = 25


class Command(NamedTuple):
    """`{out}` in its arguments stands for a fresh folder."""

    arguments: Sequence[Any]
    labels: str = ""  # the NIfTI file that it writes there
    environment: dict[str, str] = {}


def nnunet_architecture(residual: bool = False, stages: int = 6) -> dict[str, Any]:
    """TotalSegmentator's, as an nnU-Net plan describes it."""
    classes = {"conv_op": "Conv3d", "norm_op": "InstanceNorm3d", "nonlin": "LeakyReLU"}
    options: dict[str, Any] = {name: f"torch.nn.{kind}" for name, kind in classes.items()}
    options |= {"norm_op_kwargs": {"eps": 1e-5, "affine": True}, "nonlin_kwargs": {"inplace": True}}
    options |= {"n_stages": stages, "conv_bias": True, "kernel_sizes": [[3] * 3] * stages}
    options["features_per_stage"] = [min(32 << stage, 320) for stage in range(stages)]
    options["strides"] = [[2 if stage else 1] * 3 for stage in range(stages)]
    if residual:
        options |= {"n_blocks_per_stage": [1, 3, 4, 6, 6, 6], "n_conv_per_stage_decoder": [1] * 5}
    else:
        options |= {
            "n_conv_per_stage": [2] * stages,
            "n_conv_per_stage_decoder": [2] * (stages - 1),
        }
    name = "ResidualEncoderUNet" if residual else "PlainConvUNet"
    return {
        "network_class_name": f"dynamic_network_architectures.architectures.unet.{name}",
        "arch_kwargs": options,
        "_kw_requires_import": list(classes),
    }


def network(name: str) -> nn.Module:
    torch.manual_seed(0)
    if name == "StripModel":
        from nipreps.synthstrip.model import StripModel

        return StripModel()
    from nnunetv2.utilities.get_network_from_plans import get_network_from_plans

    shape = nnunet_architecture(residual=name == "ResidualEncoderUNet")
    return get_network_from_plans(*shape.values(), 1, CLASSES, deep_supervision=False)


def _write_json(path: Path, value: Any) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(value))


def _write_volume(path: Path, values: Any, spacing: Sequence[float]) -> Path:
    import nibabel

    path.parent.mkdir(parents=True, exist_ok=True)
    nibabel.Nifti1Image(values.astype(np.int16), np.diag([*spacing, 1])).to_filename(path)
    return path


def _phantom(size: Sequence[int]) -> Any:
    """Air, soft tissue and bone as nested ellipsoids, in Hounsfield units and with noise."""
    axes = np.ogrid[tuple(slice(-1, 1, n * 1j) for n in size)]
    depth = np.digitize(sum(axis**2 for axis in axes), [0.1, 0.8])
    return np.array([600, 40, -1000])[depth] + np.random.default_rng(0).normal(0, 20, size)


def _plans(name: str, patch: int, stages: int) -> dict[str, Any]:
    stage: dict[str, Any] = {"architecture": nnunet_architecture(stages=stages), "batch_dice": True}
    stage |= {"patch_size": [patch] * 3, "spacing": [1.5] * 3, "batch_size": 2}
    stage |= {"normalization_schemes": ["CTNormalization"], "use_mask_for_norm": [False]}
    stage |= {"data_identifier": "volumes", "preprocessor_name": "DefaultPreprocessor"}
    for kind, order in ("data", 3), ("seg", 1), ("probabilities", 1):
        options = {"is_seg": kind == "seg", "order": order, "order_z": 0, "force_separate_z": None}
        stage[f"resampling_fn_{kind}"] = "resample_data_or_seg_to_shape"
        stage[f"resampling_fn_{kind}_kwargs"] = options
    intensities = {"mean": 0, "std": 300, "percentile_00_5": -1000, "percentile_99_5": 1000}
    plans: dict[str, Any] = {
        **{"dataset_name": name, "plans_name": "nnUNetPlans", "image_reader_writer": "NibabelIO"},
        "foreground_intensity_properties_per_channel": {"0": intensities},
        "configurations": {"3d_fullres": stage},
    }
    return plans | dict.fromkeys(("transpose_forward", "transpose_backward"), (0, 1, 2))


def _dataset(classes: int) -> dict[str, Any]:
    labels = {"background": 0} | {str(label): label for label in range(1, classes)}
    return {
        "channel_names": {"0": "CT"},
        "labels": labels,
        "file_ending": ".nii.gz",
        "numTraining": 2,
    }


def _write_nnunet(folder: Path) -> None:
    _write_json(folder / "plans.json", _plans("Dataset001_Phantom", 128, 6))
    _write_json(folder / "dataset.json", _dataset(CLASSES))
    checkpoint: dict[str, Any] = {
        "network_weights": network("PlainConvUNet").state_dict(),
        "trainer_name": "nnUNetTrainer",
    }
    checkpoint |= {
        "init_args": {"configuration": "3d_fullres"},
        "inference_allowed_mirroring_axes": (0, 1, 2),
    }
    (folder / "fold_0").mkdir()
    torch.save(checkpoint, folder / "fold_0" / "checkpoint_final.pth")


def nnunet_prediction(home: Path, size: Sequence[int], *options: str) -> Command:
    _write_nnunet(home / "model")
    _write_volume(home / "scans" / "scan_0000.nii.gz", _phantom(size), (0.9, 0.9, 2))
    folders = "-i", home / "scans", "-o", "{out}", "-m", home / "model"
    settings = "-f", 0, "-device", "cpu", "-npp", 1, "-nps", 1
    return Command(
        ["nnUNetv2_predict_from_modelfolder", *folders, *settings, *options], "scan.nii.gz"
    )


def nnunet_training(home: Path) -> Command:
    """An epoch of 25 steps and its validation, with three stages on small patches."""
    name, scan = "Dataset001_Phantom", _phantom((48, 48, 48))
    for case in "ab":
        _write_volume(home / "raw" / name / "imagesTr" / f"{case}_0000.nii.gz", scan, (1.5,) * 3)
        _write_volume(home / "raw" / name / "labelsTr" / f"{case}.nii.gz", scan > 300, (1.5,) * 3)
    for folder in "raw", "prepared":
        _write_json(home / folder / name / "dataset.json", _dataset(2))
    _write_json(home / "prepared" / name / "dataset_fingerprint.json", {})
    _write_json(home / "prepared" / name / "nnUNetPlans.json", _plans(name, 32, 3))
    folders = {
        "nnUNet_raw": f"{home}/raw",
        "nnUNet_preprocessed": f"{home}/prepared",
        "nnUNet_results": "{out}",
    }
    prepare = "nnUNetv2_preprocess", "-d", "1", "-c", "3d_fullres", "-np", "1"
    subprocess.run(prepare, env={**os.environ, **folders}, check=True, capture_output=True)
    program = """if True:
        import torch
        from nnunetv2.run.run_training import get_trainer_from_args
        trainer = get_trainer_from_args("1", "3d_fullres", "all", device=torch.device("cpu"))
        trainer.num_epochs, trainer.num_iterations_per_epoch = 1, 25
        trainer.num_val_iterations_per_epoch = 5
        trainer.run_training()
    """
    return Command([sys.executable, "-c", program], "", {**folders, "nnUNet_n_proc_DA": "0"})


def _head(home: Path) -> Path:
    return _write_volume(home / "head.nii.gz", _phantom((176, 190, 170)) + 1100, (1, 1, 1))


def synthstrip(home: Path) -> Command:
    torch.save({"model_state_dict": network("StripModel").state_dict()}, home / "weights.pt")
    files = "-i", _head(home), "-m", "{out}/mask.nii.gz", "--model", home / "weights.pt"
    return Command(["nipreps-synthstrip", *files], "mask.nii.gz")


def deepbet(home: Path) -> Command:
    """On the head that comes with nibabel, enlarged to a usual scan's size."""
    import nibabel
    from scipy.ndimage import zoom

    small: Any = nibabel.load(Path(nibabel.__file__).parent / "tests/data/anatomical.nii")
    head = _write_volume(home / "head.nii.gz", zoom(small.get_fdata(), 5, order=1), (1, 1, 1))
    files = "-i", head, "-o", "{out}/brain.nii.gz", "-m", "{out}/mask.nii.gz"
    return Command(["deepbet-cli", *files], "mask.nii.gz")


def monai_bundle(home: Path) -> Command:
    """The network and the windows of MONAI's bundle for the spleen."""
    unet = {
        "_target_": "UNet",
        "spatial_dims": 3,
        "in_channels": 1,
        "out_channels": 2,
        "norm": "batch",
    }
    unet |= {"channels": [16, 32, 64, 128, 256], "strides": [2] * 4, "num_res_units": 2}
    saver = {
        "_target_": "SaveImage",
        "output_postfix": "labels",
        "separate_folder": False,
        "output_dir": "@out",
    }
    config = {
        "seed": "$monai.utils.set_determinism(0)",
        "network": unet,
        "load": {"_target_": "LoadImage", "ensure_channel_first": True},
        "infer": {
            "_target_": "SlidingWindowInferer",
            "roi_size": [96] * 3,
            "sw_batch_size": 4,
            "overlap": 0.5,
        },
        "save": saver,
        "scores": "$torch.no_grad()(@infer)(@load(@scan)[None] / 1000, @network.eval())",
        "initialize": ["@seed"],
        "run": ["$@save(@scores[0].argmax(0, keepdim=True))"],
        "scan": str(_write_volume(home / "scan.nii.gz", _phantom((240, 240, 192)), (1.5,) * 3)),
    }
    _write_json(home / "inference.json", config)
    arguments = (
        "-m",
        "monai.bundle",
        "run",
        "--config_file",
        home / "inference.json",
        "--out",
        "{out}",
    )
    return Command([sys.executable, *arguments], "scan_labels.nii.gz")


def wav2vec2(_: Path) -> Command:
    """Three steps of Hugging Face's fine-tuning for CTC, on two clips of 4 s."""
    program = """if True:
        import torch, transformers
        model = transformers.Wav2Vec2ForCTC.from_pretrained("facebook/wav2vec2-base-960h").train()
        model.freeze_feature_encoder()
        optimizer = torch.optim.AdamW(model.parameters(), 1e-5)
        for _ in range(3):
            model(torch.randn(2, 64000), labels=torch.randint(4, 32, (2, 40))).loss.backward()
            optimizer.step(), optimizer.zero_grad()
    """
    return Command([sys.executable, "-c", program])


def digits(_: Path) -> Command:
    """A small 2D network, which has nothing for torchops to take."""
    program = """if True:
        import torch
        from torch import nn
        blocks = [nn.Conv2d(1, 16, 3), nn.BatchNorm2d(16), nn.GELU(), nn.Conv2d(16, 32, 3, 2)]
        model = nn.Sequential(*blocks, nn.Flatten(), nn.Linear(32 * 12 * 12, 10))
        for _ in range(500):
            model(torch.randn(32, 1, 28, 28)).square().mean().backward()
    """
    return Command([sys.executable, "-c", program])

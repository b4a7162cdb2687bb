"""A two-layer network, trained by Lightning with early stopping and without a sound."""

import copy
import logging
from collections.abc import Callable, Iterator
from typing import Any

import lightning
import numpy as np
import torch
from lightning.pytorch.callbacks import EarlyStopping
from lightning.pytorch.plugins.environments import LightningEnvironment  # type: ignore[attr-defined]
from torch import Tensor

from dpaudit.attacks.scaling import Scaler
from dpaudit.core import devices
from dpaudit.core.seeds import library_seed
from dpaudit.core.types import Array

_BATCH = 256
_MAX_EPOCHS = 100
_PATIENCE, _LEAST_GAIN = 6, 1e-4
"""Training stops once the validation loss has not fallen by this much for so many epochs."""

Loss = Callable[[Tensor, Tensor], Tensor]


class Network(lightning.LightningModule):
    """features → hidden → outputs. Whole-number targets are classes, and others are regressed on."""

    def __init__(
        self,
        train: tuple[Array, Array],
        validation: tuple[Array, Array],
        outputs: int,
        hidden: int,
        learning_rate: float,
        rng: np.random.Generator,
    ) -> None:
        super().__init__()
        self._scaler = Scaler.fit(train[0])
        classify = np.issubdtype(train[1].dtype, np.integer)
        self._loss: Loss = torch.nn.functional.cross_entropy if classify else torch.nn.functional.mse_loss
        self._train, self._validation = (
            (self._inputs(x), torch.tensor(y, dtype=torch.long if classify else torch.float32))
            for x, y in (train, validation)
        )
        self._learning_rate, self._rng = learning_rate, rng
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(library_seed(rng))
            self.layers = torch.nn.Sequential(
                torch.nn.Linear(train[0].shape[1], hidden), torch.nn.ReLU(), torch.nn.Linear(hidden, outputs)
            )
        self._best: tuple[float, dict[str, Any]] = (np.inf, self.layers.state_dict())

    def learn(self, device: str) -> "Network":
        """Train, and keep the epoch with the least validation loss."""
        for name in ("lightning.pytorch", "lightning.fabric"):
            logging.getLogger(name).setLevel(logging.ERROR)
        place, threads = torch.device(devices.device(device)), torch.get_num_threads()
        self._train, self._validation = (
            (x.to(place), y.to(place)) for x, y in (self._train, self._validation)
        )
        # The plain environment keeps Lightning from taking over a SLURM or MPI job that we run inside.
        trainer = lightning.Trainer(
            accelerator=place.type,
            devices=[place.index] if place.index else 1,
            max_epochs=_MAX_EPOCHS,
            barebones=True,
            callbacks=[EarlyStopping("loss", _LEAST_GAIN, _PATIENCE, check_on_train_epoch_end=True)],
            plugins=[LightningEnvironment()],
        )
        try:
            # Products this small only lose by threads, whose number would also change the rounding.
            torch.set_num_threads(1)
            trainer.fit(self, _Batches(*self._train, self._rng))
        except SystemExit as stop:
            # Lightning answers Ctrl-C with exit status 1, which to our callers means a failed gate.
            raise KeyboardInterrupt from stop
        finally:
            torch.set_num_threads(threads)
        self.layers.cpu().load_state_dict(self._best[1])
        return self

    @torch.no_grad()
    def outputs(self, features: Array) -> Array:
        """(n, outputs)."""
        return self.layers(self._inputs(features)).double().numpy()

    def training_step(self, batch: tuple[Tensor, Tensor]) -> Tensor:
        return self._loss(self.layers(batch[0]), batch[1])

    @torch.no_grad()
    def on_train_epoch_end(self) -> None:
        # A barebones trainer has no `log`.
        loss = self.trainer.callback_metrics["loss"] = self.training_step(self._validation)
        if loss < self._best[0] - _LEAST_GAIN:
            self._best = (float(loss), copy.deepcopy(self.layers.state_dict()))

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return torch.optim.AdamW(self.parameters(), lr=self._learning_rate, fused=True)

    def _inputs(self, features: Array) -> Tensor:
        return torch.tensor(self._scaler(features), dtype=torch.float32)


class _Batches:
    """Shuffled slices of two tensors. A DataLoader would spend longer collating than the network trains."""

    def __init__(self, inputs: Tensor, targets: Tensor, rng: np.random.Generator) -> None:
        self._inputs, self._targets, self._rng = inputs, targets, rng

    def __iter__(self) -> Iterator[tuple[Tensor, Tensor]]:
        for rows in torch.from_numpy(self._rng.permutation(len(self._inputs))).split(_BATCH):
            yield self._inputs[rows], self._targets[rows]

    def __len__(self) -> int:
        return -(-len(self._inputs) // _BATCH)

"""Hard-negative mining for the finder."""

from ignite.engine import Events
from monai.engines import SupervisedTrainer
from monai.networks import eval_mode

from monai_lung.datasets import FinderPatches
from monai_lung.engines import ranks
from monai_lung.inferers.adapters import predict_with


class MistakeMiner:
    """Starts each epoch but the first by searching `area_m2` of training slices for the network's false alarms.

    It keeps nothing between epochs, so a resumed run mines what an unbroken one would. It belongs after `EpochSeeder`.
    """

    def __init__(self, dataset: FinderPatches, area_m2: float = 5.0) -> None:
        self.dataset = dataset
        self.area_m2 = area_m2

    def attach(self, trainer: SupervisedTrainer) -> None:
        trainer.add_event_handler(Events.EPOCH_STARTED, self)

    def __call__(self, trainer: SupervisedTrainer) -> None:
        if trainer.state.epoch > 1 and self.area_m2:
            with eval_mode(network := ranks.unwrapped(trainer.network)):
                self.dataset.mine(predict_with(network, trainer.state.device), self.area_m2)

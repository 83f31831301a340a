"""S³TU-Net's loss."""

from monai.losses import DiceCELoss


class BCEDiceLoss(DiceCELoss):
    """Binary cross-entropy plus the squared Dice loss (the paper's Eq. 15), on one channel of logits.

    Both are smallest where the prediction equals a soft target. Dice is taken over the batch, since a slice past a
    nodule's end has none of its own.
    """

    def __init__(self, bce_weight: float = 4.0) -> None:
        super().__init__(sigmoid=True, squared_pred=True, batch=True, smooth_nr=1, smooth_dr=1, lambda_ce=bce_weight)

"""Train with Lightning, on simulated sensors, in batches of at most 600 points."""

import lightning
import torch
import torch.nn.functional as F

from cograph.datasets import simulate
from cograph.loader import PointLoader
from cograph.nn import CoFormer, CoFormerPredictor, MeanReadout
from cograph.transforms import TimeGraph


class Classifier(lightning.LightningModule):
    def __init__(self, train):
        super().__init__()
        num_variates = len(train.variates)
        encoder = CoFormer(num_variates, hidden_channels=16, heads=2, num_layers=1, variate_channels=8)
        readout = MeanReadout(
            num_variates, encoder.out_channels, train.num_classes, hidden_channels=16, heads=2
        )
        self.model = CoFormerPredictor(encoder, readout)
        values = train.to_frame().groupby("variate", observed=False)["value"]
        for name in ("mean", "std"):
            self.register_buffer(name, torch.tensor(values.agg([name]).to_numpy()).float())

    def on_after_batch_transfer(self, batch, dataloader_idx):
        points = batch["point"]
        points.x = (points.x - self.mean[points.variate]) / self.std[points.variate]
        return batch

    def training_step(self, batch):
        return F.cross_entropy(self.model(batch), batch.y)

    def test_step(self, batch):
        is_correct = self.model(batch).argmax(1) == batch.y
        self.log("accuracy", is_correct.float().mean(), batch_size=batch.num_graphs, sync_dist=True)

    def configure_optimizers(self):
        return torch.optim.Adam(self.parameters(), lr=3e-3)


if __name__ == "__main__":
    torch.manual_seed(0)
    data = simulate(400, num_variates=2, num_points=30)
    train = data[:300]
    test = data[300:]
    transform = TimeGraph(k=6)

    # With more devices, the loader shards the batches between the processes.
    trainer = lightning.Trainer(max_epochs=10, devices=1, logger=False, enable_checkpointing=False)
    model = Classifier(train)
    trainer.fit(model, PointLoader(train, max_points=600, shuffle=True, transform=transform))
    (scores,) = trainer.test(model, PointLoader(test, transform=transform), verbose=False)
    print(f"Held-out accuracy on simulated data: {scores['accuracy']:.2f}")

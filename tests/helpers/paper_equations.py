"""Sections IV and V of the paper, one point at a time, in float64. Only the weights come from the model."""

import math

import torch


class PaperReference:
    """The paper's model with the weights of a `CoFormerPredictor`. `disabled` names ablations of Table II."""

    def __init__(self, model, *, k, heads, num_layers, variate_channels, time_channels, disabled=()):
        self.weights = {name: tensor.double() for name, tensor in model.state_dict().items()}
        self.k = k
        self.heads = heads
        self.num_layers = num_layers
        self.variate_channels = variate_channels
        self.time_channels = time_channels
        self.disabled = disabled

    def encode_points(self, graph):
        """Return the features of each point of one observation: equations (1a) to (1e)."""
        points = graph["point"]
        times = points.time.tolist()
        variates = points.variate.tolist()
        features = list(map(self.embed_point, points.x.double(), times, variates))
        neighbors = {
            "intra": [find_intra_neighbors(variates, variate) for variate in variates],
            "inter": [find_inter_neighbors(times, time, self.k) for time in times],
        }
        layer_relations = [relation for relation in neighbors if relation not in self.disabled]
        for depth, relation in enumerate(layer_relations * self.num_layers):  # (1d) and (1e)
            features = self.apply_block(f"encoder.blocks.{depth}", features, neighbors[relation])
        return torch.stack([normalize_vector(feature) for feature in features])

    def compute_logits(self, graph):
        """Return the logits of one observation: Section V."""
        features = self.encode_points(graph)
        variate = graph["point"].variate
        pooled = []
        for variate_index in variate.unique():
            series = features[variate == variate_index]
            mean = series.mean(0)
            if "attention" in self.disabled:
                pooled.append(mean)
            else:
                pooled.append(self.apply_attention("readout.pooling.attention", mean, series))
        static = self.apply_linear("readout.static", graph.static[0].double())
        hidden = torch.cat([sum(pooled) / len(pooled), static])
        hidden = self.apply_linear("readout.mlp.0", hidden).relu()
        hidden = self.apply_linear("readout.mlp.2", hidden).relu()
        return self.apply_linear("readout.mlp.4", hidden)

    def embed_point(self, value, time, variate):
        measurement = value
        for depth in range(3):  # (1a)
            name = f"encoder.embedding.measurement.layers.{depth}"
            if depth > 0:
                measurement = measurement.relu()
            weight = self.weights[f"{name}.weight"][variate]
            measurement = measurement @ weight + self.weights[f"{name}.bias"][variate]

        time_code = []
        if "time_encoding" not in self.disabled:  # (2)
            for index in range(self.time_channels // 2):
                angle = time / 10000 ** (2 * index / self.time_channels)
                time_code += [math.sin(angle), math.cos(angle)]

        variate_code = measurement.new_zeros(self.variate_channels)
        if "variate_encoding" not in self.disabled:  # (1b)
            variate_code = self.weights["encoder.embedding.variate_embedding.weight"][variate]

        combined = torch.cat([measurement, measurement.new_tensor(time_code)])
        return torch.cat([variate_code, self.apply_linear("encoder.embedding.lin", combined)])  # (1c)

    def apply_block(self, name, features, neighbors):
        normalized = [normalize_vector(feature) for feature in features]
        outputs = []
        for feature, target, source_indices in zip(features, normalized, neighbors, strict=True):
            sources = [normalized[index] for index in source_indices]
            attended = feature + self.apply_attention(f"{name}.attention", target, sources)
            hidden = self.apply_linear(f"{name}.feed_forward.1", normalize_vector(attended)).relu()
            outputs.append(attended + self.apply_linear(f"{name}.feed_forward.3", hidden))
        return outputs

    def apply_attention(self, name, target, sources):
        queries = self.apply_linear(f"{name}.lin_query", target).view(self.heads, -1)
        projected = torch.stack([self.apply_linear(f"{name}.lin_key_value", source) for source in sources])
        keys, values = projected.view(len(sources), 2, self.heads, -1).unbind(1)
        head_outputs = []
        for head, query in enumerate(queries):
            scores = torch.exp(keys[:, head] @ query / math.sqrt(len(query)))
            head_outputs.append(scores @ values[:, head] / scores.sum())
        return self.apply_linear(f"{name}.lin_out", torch.cat(head_outputs))

    def apply_linear(self, name, x):
        return self.weights[f"{name}.weight"] @ x + self.weights[f"{name}.bias"]


def normalize_vector(x):
    centered = x - x.mean()
    return centered / (centered.square().mean() + 1e-5).sqrt()


def find_intra_neighbors(variates, target_variate):
    return [index for index, variate in enumerate(variates) if variate == target_variate]


def find_inter_neighbors(times, target_time, k):
    distances = [abs(time - target_time) for time in times]
    max_distance = max(sorted(distances)[:k])
    return [index for index, distance in enumerate(distances) if distance <= max_distance]

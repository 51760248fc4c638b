"""A reader that follows docs/format.md line by line, and uses nothing from the package."""

import hashlib
import itertools
import json
import math
import struct

import numpy as np


def read(path):
    """The document and the tensors."""
    raw = path.read_bytes()
    (length,) = struct.unpack("<Q", raw[:8])
    header, data = json.loads(raw[8 : 8 + length]), raw[8 + length :]
    document = json.loads(header.pop("__metadata__")["nfconstraint"])
    return document, {
        name: np.frombuffer(data[slice(*entry["data_offsets"])], "<f8").reshape(entry["shape"])
        for name, entry in header.items()
    }


def ends(interval):
    lower, upper = interval["lower"], interval["upper"]
    return -math.inf if lower is None else lower, math.inf if upper is None else upper


def checksum(document, tensors):
    parameters = document["parameters"]
    names = [p["name"] for p in parameters] + (document["prior"] or {"names": []})["names"]
    lower, upper = zip(*map(ends, parameters), strict=True)
    numbers = [*lower, *upper, *(p["periodic"] for p in parameters), *document["mode"]]
    numbers.append(document["architecture"]["log_mass"])
    for component in document["architecture"]["components"]:
        numbers += [*component["order"], *itertools.chain(*map(ends, component["walls"]))]
    data = b"".join(tensors[name].tobytes() for name in sorted(tensors, key=str.encode))
    packed = struct.pack(f"<{len(numbers)}d", *numbers)
    return hashlib.sha256("\n".join(names).encode() + packed + data).hexdigest()


def hyperbola(v):
    return np.sqrt(1 + v**2)


def squash(v, limit):
    return v / hyperbola(v / limit)


def bend_and_log_slope(v, s, c, w):
    radius = np.hypot(v - c, w)
    return v + s * (radius - np.hypot(c, w)), np.sum(np.log(1 + s * (v - c) / radius))


def network(w, v):
    f = np.empty(2 * len(v))
    f[0::2], f[1::2] = v, hyperbola(v * w["curve_slope"] + w["curve_bias"])
    h = hyperbola(f @ w["hidden"] + w["hidden_bias"])
    return np.concatenate([f, h]) @ w["output"] + w["output_bias"]


def sigmoid(v):
    return (1 + np.tanh(v / 2)) / 2


def activate(activation, v):
    plain = {
        "relu": np.maximum(v, 0),
        "elu": np.maximum(v, 0) + np.expm1(np.minimum(v, 0)),
        "gelu": v * np.vectorize(phi)(v),
        "silu": v * sigmoid(v),
        "sigmoid": sigmoid(v),
        "softplus": np.logaddexp(0, v),
        "tanh": np.tanh(v),
    }
    return plain[activation["function"]] + activation["leak"] * np.minimum(v, 0)


def spline_controls(layer, w, given, moved):
    def dense(name, v):
        return v @ w[name] + w[f"{name}_bias"]

    h = dense("input", np.r_[given, moved])
    for k in range(layer["blocks"]):
        first = dense(f"first_{k}", activate(layer["activation"], h))
        change = dense(f"second_{k}", activate(layer["activation"], first))
        h = h + change * (sigmoid(dense(f"gate_{k}", given)) if layer["gated"] else 1)
    return dense("output", h).reshape(len(moved), -1)


def spline_and_log_slope(v, r, bins, bound):
    if abs(v) > bound:
        return v, 0.0
    x, y = (
        bound * (2 * np.cumsum([0, *(0.001 + (1 - 0.001 * bins) * odds / odds.sum())]) - 1)
        for odds in np.exp(r[: 2 * bins]).reshape(2, bins)
    )
    d = [1, *(0.001 + np.logaddexp(0, r[2 * bins :] + math.log(math.exp(0.999) - 1))), 1]
    k = np.searchsorted(x[1:-1], v, side="right")
    t, s = (v - x[k]) / (x[k + 1] - x[k]), (y[k + 1] - y[k]) / (x[k + 1] - x[k])
    n = s + (d[k] + d[k + 1] - 2 * s) * t * (1 - t)
    slope = s**2 * (d[k + 1] * t**2 + 2 * s * t * (1 - t) + d[k] * (1 - t) ** 2) / n**2
    return y[k] + (y[k + 1] - y[k]) * (s * t**2 + d[k] * t * (1 - t)) / n, math.log(slope)


def apply(layer, w, x):
    moved, given = layer.get("moved"), layer.get("given")
    y, size, start, log_determinant = x.copy(), layer.get("size"), layer.get("start"), 0.0
    match layer["type"]:
        case "affine":
            y, log_determinant = (x - w["centre"]) / w["scale"], -np.log(w["scale"]).sum()
        case "bend":
            settings = w["strength"], w["centre"], w["width"]
            y[:size], log_determinant = bend_and_log_slope(x[:size], *settings)
        case "triangular":
            y[start:], log_determinant = x[start:] @ w["matrix"], np.log(np.diag(w["matrix"])).sum()
        case "coupling":
            t = squash(x[:start] @ w["log_scale"], 4)
            y[start:], log_determinant = (x[start:] - network(w, x[:start])) * np.exp(-t), -t.sum()
        case "shear":
            h = hyperbola(x @ w["hidden"] + w["hidden_bias"])
            y[start:] -= (h @ w["output"] + w["output_bias"]) @ w["directions"]
        case "autoregressive":
            r = network(w, x[:size])
            for i in range(size):
                t = w["log_scale"][i] + squash(r[size + i], 4)
                y[i] = (x[i] - r[i]) * np.exp(-t)
                log_determinant -= t
                for k in range(layer["bends"]):
                    s = squash(r[(2 + k) * size + i], 0.95)
                    settings = s, w["bend_centre"][k, i], w["bend_width"][k, i]
                    y[i], log_slope = bend_and_log_slope(y[i], *settings)
                    log_determinant += log_slope
        case "linear":
            y[moved] = x[moved] @ w["lower"] @ w["upper"] + w["shift"]
            log_determinant = np.log(abs(np.diag(w["upper"]))).sum()
        case "affine_coupling":
            r = x[given] @ w["matrix_0"] + w["bias_0"]
            for k, hidden in enumerate(layer["hidden"]):
                r = activate(hidden["activation"], r) @ w[f"matrix_{k + 1}"] + w[f"bias_{k + 1}"]
            shift, t = np.split(r, 2)
            t = t if layer["max_log_scale"] is None else squash(t, layer["max_log_scale"])
            y[moved], log_determinant = (x[moved] - shift) * np.exp(-t), -t.sum()
        case "spline":
            controls = spline_controls(layer, w, x[given], x[moved])
            for i, r, bound in zip(moved, controls, w["tail_bound"], strict=True):
                y[i], log_slope = spline_and_log_slope(x[i], r, layer["bins"], bound)
                log_determinant += log_slope
        case "asinh":
            v = (x[moved] - w["centre"]) / w["width"]
            y[moved], log_determinant = w["width"] * np.arcsinh(v), -np.log(hyperbola(v)).sum()
        case "logit":
            a, b = (x[moved] - w["lower"]) / w["width"], (w["upper"] - x[moved]) / w["width"]
            y[moved] = np.arcsinh(a) - np.arcsinh(b)
            log_determinant = np.log((1 / hyperbola(a) + 1 / hyperbola(b)) / w["width"]).sum()
        case unknown:
            raise ValueError(f"the page has no layer {unknown}")
    return y, log_determinant


def phi(v):
    return math.erfc(-v / math.sqrt(2)) / 2


def component_log_prob(c, component, tensors, x):
    def through_layers(x):
        total = 0.0
        for i, layer in enumerate(component["layers"]):
            prefix = f"{c}.{i}."
            w = {name[len(prefix) :]: t for name, t in tensors.items() if name.startswith(prefix)}
            x, log_determinant = apply(layer, w, x)
            total += log_determinant
        return x, total

    z, total = through_layers(x)
    for i, wall in enumerate(component["walls"]):
        a, b = (
            end if math.isinf(end) else through_layers(np.r_[x[:i], end, x[i + 1 :]])[0][i]
            for end in ends(wall)
        )
        total -= math.log(phi(-a) - phi(-b) if a + b > 0 else phi(b) - phi(a))
    return total - z @ z / 2 - len(z) / 2 * math.log(2 * math.pi)


def images(parameters, component, theta):
    choices = []
    for i, position in enumerate(component["order"]):
        values, parameter = [theta[position]], parameters[position]
        if parameter["periodic"]:
            period = parameter["upper"] - parameter["lower"]
            lower, upper = ends(component["walls"][i])
            first = lower + (theta[position] - lower) % period
            values = first + period * np.arange(round((upper - lower) / period))
        choices.append(values)
    return map(np.array, itertools.product(*choices))


def log_prob(document, tensors, theta):
    parameters, architecture = document["parameters"], document["architecture"]
    for value, parameter in zip(theta, parameters, strict=True):
        if not (parameter["periodic"] or ends(parameter)[0] <= value <= ends(parameter)[1]):
            return -math.inf
    log_shares = tensors["log_shares"] - np.logaddexp.reduce(tensors["log_shares"])
    terms = [
        log_shares[c] + component_log_prob(c, component, tensors, x)
        for c, component in enumerate(architecture["components"])
        for x in images(parameters, component, theta)
    ]
    return np.logaddexp.reduce(terms) - architecture["log_mass"]

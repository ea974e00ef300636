"""The loops of bench/loops.lua, for Numba. They compute in float64, as Lua does, and check no bounds."""

import math

import numpy as np
from numba import njit
from numpy import float64, int64, ndarray


@njit
def fir(x: ndarray, taps: ndarray) -> ndarray:
    y = np.empty((len(x), x.shape[1] - len(taps) + 1), x.dtype)
    for channel in range(len(x)):
        for i in range(y.shape[1]):
            total = 0.0
            for k in range(len(taps)):
                total += float64(taps[k]) * x[channel, i + k]
            y[channel, i] = total
    return y


@njit
def compressor(x: ndarray) -> ndarray:
    y = np.empty_like(x)
    for channel in range(len(x)):
        level = 0.0
        for i in range(x.shape[1]):
            size = abs(x[channel, i])
            level += (0.3 if size > level else 0.01) * (size - level)
            y[channel, i] = x[channel, i] / (1 + level)
    return y


@njit
def tridiagonal(diagonal: ndarray, beside: ndarray, right: ndarray) -> ndarray:
    x, n = np.empty_like(right), right.shape[1]
    ratios, partial = np.empty(n), np.empty(n)
    for system in range(len(x)):
        d, e, b = diagonal[system], beside[system], right[system]
        ratio = value = below = 0.0
        for i in range(n):
            pivot = d[i] - below * ratio
            ratio, value, below = e[i] / pivot, (b[i] - below * value) / pivot, e[i]
            ratios[i], partial[i] = ratio, value
        value = 0.0
        for i in range(n - 1, -1, -1):
            value = partial[i] - ratios[i] * value
            x[system, i] = value
    return x


@njit
def gravity(places: ndarray, masses: ndarray) -> ndarray:
    forces = np.empty_like(places)
    for i in range(len(places)):
        x = y = z = 0.0
        for j in range(len(places)):
            dx, dy = float64(places[j, 0]) - places[i, 0], float64(places[j, 1]) - places[i, 1]
            dz = float64(places[j, 2]) - places[i, 2]
            square = dx * dx + dy * dy + dz * dz + 0.01
            pull = masses[j] / (square * math.sqrt(square))
            x, y, z = x + pull * dx, y + pull * dy, z + pull * dz
        forces[i, 0], forces[i, 1], forces[i, 2] = x, y, z
    return forces


@njit
def viterbi(emissions: ndarray, moves: ndarray) -> ndarray:
    steps, states = emissions.shape
    scores, after, sources = np.zeros(states), np.zeros(states), np.zeros((steps, states), np.int32)
    for t in range(steps):
        for to in range(states):
            best, source = -math.inf, 0
            for earlier in range(states):
                score = scores[earlier] + moves[to, earlier]
                if score > best:
                    best, source = score, earlier
            after[to], sources[t, to] = best + emissions[t, to], source
        scores, after = after, scores
    path, state = np.empty(steps, int64), 0
    for t in range(steps - 1, -1, -1):
        path[t], state = state, sources[t, state]
    return path


@njit
def shortest_paths(edges: ndarray) -> ndarray:
    lengths = edges.copy()
    for via in range(len(lengths)):
        for i in range(len(lengths)):
            first_leg = float64(lengths[i, via])
            for j in range(len(lengths)):
                lengths[i, j] = min(float64(lengths[i, j]), first_leg + lengths[via, j])
    return lengths


@njit
def histogram(x: ndarray, low: float = -3.0, high: float = 3.0) -> ndarray:
    counts = np.zeros(256, int64)
    for value in x:
        place = math.floor((value - low) / (high - low) * len(counts))
        if 0 <= place < len(counts):
            counts[place] += 1
    return counts


@njit
def median_filter(x: ndarray, width: int = 9) -> ndarray:
    y, window = np.empty(len(x) - width + 1, x.dtype), np.zeros(width, x.dtype)
    for i in range(len(y)):
        for k in range(width):
            value, at = x[i + k], k
            while at > 0 and window[at - 1] > value:
                window[at] = window[at - 1]
                at -= 1
            window[at] = value
        y[i] = window[width // 2]
    return y


@njit
def root_of(parents: ndarray, node: int) -> int:
    while parents[node] != node:
        parents[node] = parents[parents[node]]
        node = parents[node]
    return node


@njit
def components(edges: ndarray) -> ndarray:
    parents = np.arange(len(edges))
    for edge in range(len(edges)):
        a, b = root_of(parents, edges[edge, 0]), root_of(parents, edges[edge, 1])
        parents[max(a, b)] = min(a, b)
    for node in range(len(parents)):
        parents[node] = root_of(parents, node)
    return parents


@njit
def life(cells: ndarray) -> ndarray:
    after = np.zeros_like(cells)
    for row in range(len(cells) - 2):
        above, here, below = cells[row], cells[row + 1], cells[row + 2]
        for j in range(1, len(here) - 1):
            sides = here[j - 1] + here[j + 1] + above[j] + below[j]
            around = sides + above[j - 1] + above[j + 1] + below[j - 1] + below[j + 1]
            after[row + 1, j] = around | here[j] == 3
    return after


@njit
def crc32(data: ndarray) -> ndarray:
    sums = np.empty(len(data), int64)
    for row in range(len(data)):
        total = 0xFFFFFFFF
        for i in range(data.shape[1]):
            total ^= data[row, i]
            for _ in range(8):
                total = total >> 1 ^ 0xEDB88320 & -(total & 1)
        sums[row] = total ^ 0xFFFFFFFF
    return sums


@njit
def march_rays(densities: ndarray, colours: ndarray) -> ndarray:
    pixels = np.empty(len(colours), colours.dtype)
    for ray in range(len(pixels)):
        clear, colour = 1.0, 0.0
        for i in range(densities.shape[1]):
            through = math.exp(-float64(densities[ray, i]))
            colour, clear = colour + clear * (1 - through) * colours[ray, i], clear * through
            if clear < 1e-4:
                break
        pixels[ray] = colour
    return pixels

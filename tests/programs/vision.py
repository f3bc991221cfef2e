"""Geometry, images and embeddings: rotations, resampling, factorisations and transport."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy.spatial.distance import pdist, squareform

from tests.programs.catalogue import program


@program
def camera_pose():
    """Robust reprojection error of a camera with radial distortion."""
    rng = np.random.default_rng(10)
    points = rng.normal(size=(20, 3)) + np.array([0, 0, 6])
    pixels = 480 * points[:, :2] / points[:, 2:] + rng.normal(0, 3, size=(20, 2))

    def rotate(points, vector):
        angle = np.linalg.norm(vector)
        with np.errstate(invalid="ignore"):
            axis = np.nan_to_num(vector / angle)
        along = (points * axis).sum(-1)[..., None] * axis
        return along + np.cos(angle) * (points - along) + np.sin(angle) * np.cross(axis, points)

    def error(camera, points, pixels):
        moved = rotate(points, camera[:3])
        moved += camera[3:6]
        flat = moved[:, :2] / moved[:, [2]]
        flat *= 500 * camera[6] * (1 + camera[7] * np.sum(flat**2, 1, keepdims=True))
        distance = np.hypot(*(flat - pixels).T)
        far = distance > 12
        distance[far] = np.sqrt(24 * distance[far] - 144)
        return np.mean(distance**2)

    return error, (np.array([0.02, -0.01, 0.05, 0.1, -0.05, 0.2, 1.0, -0.1]), points, pixels)


@program
def image_registration():
    """Local mismatch of two scans after an affine warp with bilinear sampling."""
    rows, columns = np.indices((14, 14))
    fixed = np.exp(-((rows - 6) ** 2 + (columns - 7) ** 2) / 14)
    moving = np.exp(-((rows - 7) ** 2 / 10 + (columns - 6) ** 2 / 18))

    def sample(image, y, x):
        padded = np.pad(image, 1, mode="edge")
        y, x = np.clip(y, -1, 13.5) + 1, np.clip(x, -1, 13.5) + 1
        top, left = np.floor(y).astype(int), np.floor(x).astype(int)
        dy, dx = y - top, x % 1
        upper = padded[top, left] * (1 - dx) + padded[top, left + 1] * dx
        lower = padded[top + 1, left] * (1 - dx) + padded[top + 1, left + 1] * dx
        return upper + dy * (lower - upper)

    def mismatch(affine, fixed, moving):
        grid = np.dstack([rows, columns, np.ones(fixed.shape)])
        warped = sample(moving, *np.transpose(grid @ affine.T, (2, 0, 1)))
        return sliding_window_view(warped - fixed, (3, 3)).var(axis=(-2, -1)).sum()

    affine = np.array([[0.97131, 0.04117, 0.61371], [-0.03271, 1.02193, -0.43719]])
    return mismatch, (affine, fixed, moving)


@program
def shape_alignment():
    """Root mean square distance between landmarks after the best rigid alignment."""
    rng = np.random.default_rng(11)
    template = rng.normal(size=(9, 3)) * [3, 2, 1]

    def rmsd(landmarks, template):
        P, Q = (shape - shape.mean(0) for shape in (landmarks, template))
        U, _, Vt = np.linalg.svd(P.T @ Q)
        if np.linalg.det(U @ Vt) < 0:
            U[:, -1] = -U[:, -1]
        return np.sqrt(((P @ U @ Vt - Q) ** 2).sum() / len(P))

    return rmsd, (template[:, [1, 0, 2]] + 0.3 * rng.normal(size=(9, 3)), template)


@program
def neighbour_embedding():
    """The t-SNE divergence between given affinities and those of a flat map."""
    rng = np.random.default_rng(12)
    affinity = squareform(np.exp(-pdist(rng.normal(size=(15, 5)))))
    affinity /= affinity.sum()

    def divergence(flat, P):
        Y = flat.reshape((-1, 2))
        Q = 1.0 / (1.0 + squareform(pdist(Y, "sqeuclidean")))
        Q[range(len(Y)), range(len(Y))] = 0.0
        Q = np.maximum(Q / np.sum(Q), np.finfo(Q.dtype).eps)
        keep = np.nonzero(P)
        return np.sum(P[keep] * np.log(P[keep] / Q[keep]))

    return divergence, (rng.normal(size=30), affinity)


@program
def colour_transfer():
    """Entropic transport cost between two palettes, by Sinkhorn's iteration to a tolerance."""
    rng = np.random.default_rng(13)

    def transport(palette, target, **settings):
        cost = np.power(np.expand_dims(palette, 1) - target, 2).sum(2)
        kernel = np.exp(-cost / settings.get("blur", 0.5))
        a, b = (np.repeat(1 / n, n) for n in cost.shape)
        u, error, sweeps = np.ones_like(a), np.inf, 0
        while error > 1e-14 and sweeps < 200:
            v = b / (kernel.T @ u)
            u = a / (kernel @ v)
            error = np.abs(v * (kernel.T @ u) - b).max()
            sweeps += 1
        return np.sum(np.diag(u) @ kernel @ np.diag(v) * cost)

    return transport, (rng.random((6, 3)), rng.random((8, 3)))

"""Which thread holds which element of a tile."""


class Layout:
    pass

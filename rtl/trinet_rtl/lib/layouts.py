"""The protocol's layouts as Amaranth's."""

from amaranth.lib import data

from trinet.wire.v2 import WireLayout


def struct_of(layout: WireLayout) -> data.StructLayout:
    return data.StructLayout({name: 8 * size for name, size in layout.sizes.items()})

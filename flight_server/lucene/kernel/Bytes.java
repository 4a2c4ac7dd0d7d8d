package shardflight;

import java.lang.invoke.MethodHandles;
import java.lang.invoke.VarHandle;
import java.nio.ByteOrder;
import org.apache.lucene.util.ArrayUtil;

/** Words in arrays of bytes, and scratch arrays. Lucene has these only from version 9 on. */
final class Bytes {
    static final VarHandle VH_LE_LONG = MethodHandles.byteArrayViewVarHandle(long[].class, ByteOrder.LITTLE_ENDIAN);
    static final VarHandle VH_LE_SHORT = MethodHandles.byteArrayViewVarHandle(short[].class, ByteOrder.LITTLE_ENDIAN);

    private Bytes() {}

    static byte[] growNoCopy(byte[] array, int size) {
        return array.length >= size ? array : new byte[ArrayUtil.oversize(size, Byte.BYTES)];
    }

    static long[] growNoCopy(long[] array, int size) {
        return array.length >= size ? array : new long[ArrayUtil.oversize(size, Long.BYTES)];
    }
}

package shardflight;

import java.lang.reflect.Constructor;
import java.lang.reflect.Executable;
import java.lang.reflect.InvocationTargetException;
import java.lang.reflect.Method;
import java.lang.reflect.Modifier;
import java.lang.reflect.Parameter;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.Comparator;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import java.util.stream.Stream;

/**
 * Arguments that are passed by their types, since Elasticsearch's signatures change in minor versions. A parameter
 * for which there is none gets its type's NOOP, or else null. Those are the parts of a running node, and what needs
 * one of them fails.
 */
final class Arguments {
    private final List<Object> objects;
    private final Map<String, Object> functions = new LinkedHashMap<>();

    Arguments(Object... objects) {
        this.objects = new ArrayList<>(List.of(objects));
    }

    Arguments with(List<Object> more) {
        objects.addAll(more);
        return this;
    }

    /** For a parameter whose type, without its packages, begins with `signature`. */
    Arguments with(String signature, Object value) {
        functions.put(signature, value);
        return this;
    }

    /** Calls the shortest public constructor that needs no cluster, and is no copy of another instance. */
    <T> T construct(Class<T> type) {
        Constructor<?> chosen = shortest(type.getName(), Stream.of(type.getConstructors()).filter(
                each -> Stream.of(each.getParameterTypes()).noneMatch(
                        taken -> taken == type || taken.getSimpleName().equals("ClusterService"))));
        try {
            return type.cast(chosen.newInstance(valuesFor(chosen)));
        } catch (ReflectiveOperationException failure) {
            throw unwrapped(failure);
        }
    }

    /** Calls the shortest public method of that name: a static one, if `target` is a class. */
    Object call(Object target, String name) {
        Class<?> owner = target instanceof Class<?> type ? type : target.getClass();
        Method chosen = shortest(name, Stream.of(owner.getMethods()).filter(each -> each.getName().equals(name)));
        try {
            return chosen.invoke(target, valuesFor(chosen));
        } catch (ReflectiveOperationException failure) {
            throw unwrapped(failure);
        }
    }

    private static <E extends Executable> E shortest(String name, Stream<E> candidates) {
        return candidates.min(Comparator.comparingInt(Executable::getParameterCount))
                .orElseThrow(() -> new NoSuchMethodError(name));
    }

    private Object[] valuesFor(Executable callee) throws ReflectiveOperationException {
        Parameter[] parameters = callee.getParameters();
        Object[] values = new Object[parameters.length];
        for (int i = 0; i < values.length; i++) {
            values[i] = valueFor(parameters[i]);
        }
        return values;
    }

    private Object valueFor(Parameter parameter) throws ReflectiveOperationException {
        String signature = parameter.getParameterizedType().getTypeName().replaceAll("[\\w.]+\\.", "");
        for (Map.Entry<String, Object> function : functions.entrySet()) {
            if (signature.startsWith(function.getKey())) {
                return function.getValue();
            }
        }
        for (Object object : objects) {
            if (parameter.getType().isInstance(object)) {
                return object;
            }
        }
        boolean hasNoop = Arrays.stream(parameter.getType().getFields())
                .anyMatch(field -> field.getName().equals("NOOP") && Modifier.isStatic(field.getModifiers()));
        return hasNoop ? parameter.getType().getField("NOOP").get(null) : null;
    }

    private static RuntimeException unwrapped(ReflectiveOperationException failure) {
        return new IllegalStateException(failure instanceof InvocationTargetException ? failure.getCause() : failure);
    }
}
